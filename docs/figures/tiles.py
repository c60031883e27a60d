"""Who computes which part of C, and from what: lessons 14, 16 and 17."""

from sheet import MINT, Sheet

from gpulab.plots.canvas import ORANGE, PALE, SKY, YELLOW


def outer_product() -> None:
    sheet = Sheet(27, 12.6)
    for left, width, title in [(3.5, 1, "a column of outputs"), (15, 8, "a square of outputs")]:
        sheet.text(left + width / 2 - 0.7, 0.6, title, 11)
        sheet.grid((left, 1.4), (1, width), lambda row, col: (ORANGE, f"b{col}"))
        sheet.grid((left - 1.4, 2.8), (8, 1), lambda row, col: (SKY, f"a{row}"))
        sheet.grid((left, 2.8), (8, width), lambda row, col: (PALE, ""))
        sheet.box(left + width // 2, 4.8, 1, 1, MINT)
        sheet.arrow((left + width + 0.8, 5.3), (left + width // 2 + 0.5, 5.3))
        sheet.text(left + width + 0.9, 5.3, f"+= a2 × b{width // 2}", 9, "left")
        sheet.text(left + width / 2 - 0.3, 11.7, f"{8 + width} loads for {8 * width} multiply-adds")
    sheet.save("14-register-tiling/outer-product")


def lanes() -> None:
    sheet = Sheet(33, 19.5)
    sheet.text(5.5, 14.4, "a block's tile, 128 by 128", 11)
    sheet.grid((1, 4.5), (2, 2), lambda row, col: (PALE, f"warp {2 * row + col}"), (4.5, 4.5))
    sheet.frame(1, 4.5, 4.5, 4.5)
    sheet.arrow((3.2, 4.5), (13, 3))
    sheet.text(23, 0.6, "warp 0's tile, 64 by 64: the lane of each 4 by 4 square", 10)

    def cell(row: int, col: int) -> tuple[str, int]:
        lane = row % 4 * 8 + col % 8
        return ORANGE if lane == 9 else SKY if row < 4 and col < 8 else PALE, lane

    sheet.grid((15.5, 2.5), (16, 16), cell)
    for row in range(4):
        sheet.text(15.2, 3 + 4 * row, f"row {16 * row}", 8, "right")
        for col in range(2):
            sheet.frame(15.5 + 8 * col, 2.5 + 4 * row, 8, 4)
    for col in range(2):
        sheet.text(15.5 + 8 * col, 2, f"column {32 * col}", 8, "left")
    sheet.save("14-register-tiling/lanes")


def nested_shapes() -> None:
    sheet = Sheet(34, 12.5)
    panels = [
        (1, "threadblock shape", (2, 2), "128 by 128:\n2 by 2 warps"),
        (13, "warp shape", (4, 8), "64 by 64:\n4 by 8 instructions"),
    ]
    for (left, title, shape, words), whole, part in zip(panels, (PALE, SKY), (SKY, ORANGE), strict=True):
        sheet.text(left + 4, 0.8, title, 11)
        sheet.grid((left, 1.8), shape, lambda row, col, whole=whole: (whole, ""), size := (8 / shape[1], 8 / shape[0]))
        sheet.box(left + 8 - size[0], 1.8, *size, part)
        sheet.arrow((left + 8, 2.8), (left + 11.7, 2.8))
        sheet.text(left + 4, 11.1, words)
    sheet.text(28, 0.8, "instruction shape, on tensor cores", 11)
    sheet.box(25, 1.8, 4, 8, ORANGE, "mma.sync")
    sheet.text(27, 11.1, "16 by 8:\none fragment of totals")
    sheet.save("16-cutlass/shapes")


def multicast() -> None:
    sheet = Sheet(34, 13)
    for left, title, is_cluster in [(1, "two blocks, each for itself", False), (19, "a cluster of two", True)]:
        sheet.text(left + 7, 0.7, title, 11)
        sheet.text(left + 3.2, 2.6, "B, in L2", 9, "right")
        colours = [(SKY, ORANGE)[s % 2] if is_cluster else YELLOW for s in range(4)]
        for s, colour in enumerate(colours):
            sheet.box(left + 3.8 + 1.6 * s, 1.8, 1.6, 1.6, colour, s)
            fork = (left + 4.6 + 1.6 * s, 5.4 if is_cluster else 3.4)
            if is_cluster:
                sheet.arrow((fork[0], 3.4), fork)
            for block in range(2):
                sheet.box(left + 7.6 * block + 1.6 * s, 8, 1.6, 1.6, colour, s)
                sheet.arrow(fork, (left + 7.6 * block + 1.6 * s + 0.8, 8))
        for block in range(2):
            orders = f"{block} and {block + 2}" if is_cluster else "all four"
            sheet.text(left + 7.6 * block + 3.2, 10.6, f"block {block}\norders {orders}", 9)
        sheet.text(left + 7, 12.3, f"{4 if is_cluster else 8} squares of B leave L2")
    sheet.save("17-beating-cublas/multicast")


def bits() -> None:
    sheet, digits = Sheet(33, 8.6), "110010010000111111011011"  # pi, as a float32
    high = f"{round(int(digits, 2) / 2**13):b}"
    low = f"{int(digits, 2) - int(high, 2) * 2**13:b}"
    kept = f"{round(int(low, 2) / 2 ** (len(low) - 11)):b}"
    rows = [("π as a float32", 0, digits, PALE), ("high", 0, high, SKY), ("low", 24 - len(low), kept, ORANGE)]
    for line, (name, start, row, colour) in enumerate(rows):
        sheet.text(5.6, 1.6 + 2.5 * line, name, 10, "right")
        for place, digit in enumerate(row):
            sheet.box(6 + start + place, 1 + 2.5 * line, 1, 1.2, colour, digit)
        sheet.text(6 + start + len(row) / 2, 2.7 + 2.5 * line, f"{len(row)} bits", 9)
    sheet.save("17-beating-cublas/bits")


def draw() -> None:
    outer_product()
    lanes()
    nested_shapes()
    multicast()
    bits()
