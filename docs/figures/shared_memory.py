"""Where values lie in shared memory: lessons 9, 14 and 15."""

from sheet import MINT, Sheet

from gpulab.plots.canvas import ORANGE, PALE, SKY, YELLOW


def swizzle(place: str, wanted: int, heading: str, unit: str) -> None:
    sheet = Sheet(24, 11.6)
    for left, title, is_swizzled in [(2.5, "kept in order", False), (14.5, f"kept at {unit} ^ row", True)]:
        sheet.text(left + 4, 0.6, title, 11)

        def cell(row: int, col: int, is_swizzled: bool = is_swizzled) -> tuple[str, int]:
            held = col ^ row if is_swizzled else col
            return ORANGE if held == wanted else PALE, held

        sheet.grid((left, 2.2), (8, 8), cell)
        sheet.text(left - 0.3, 1.7, heading, 9, "right")
        for i in range(8):
            banks, size = (f"{4 * i}–{4 * i + 3}", 7) if unit == "piece" else (str(i), 9)
            sheet.text(left + i + 0.5, 1.7, banks, size)
            sheet.text(left - 0.3, 2.7 + i, f"row {i}", 9, "right")
        sheet.text(left + 4, 10.9, f"reading {unit} {wanted} takes " + ("1 pass" if is_swizzled else "8 passes"))
    sheet.save(place)


def transposed_tile() -> None:
    sheet = Sheet(26, 14)

    def cell(row: int, i: int) -> tuple[str, str]:
        return (MINT, "xyzw"[i - 4]) if row == 9 and i >= 4 else (SKY if i == 2 and row < 8 else PALE, "")

    sheet.text(5, 0.6, "A's tile, as it lies in A", 11)
    sheet.grid((1.8, 2), (11, 8), cell, (0.9, 0.9))
    sheet.text(5.4, 1.5, "i, from 0 to 7", 9)
    sheet.text(0.9, 6.5, "row", 9)
    sheet.text(5.4, 12.3, "⋮")
    sheet.arrow((9.8, 5.5), (12, 5.5))
    sheet.text(18.5, 0.6, "tile_a[i][row]", 11)
    sheet.grid((13.5, 2), (8, 11), lambda i, row: cell(row, i), (0.9, 0.9))
    sheet.text(18.5, 1.5, "row, from 0 to 127", 9)
    sheet.text(12.9, 5.5, "i", 9)
    sheet.text(24, 5.5, "…")
    for y, shade, words in [
        (10.3, SKY, "what a thread reads for one i:\nside by side now, so two wide loads"),
        (12.2, MINT, "one float4 that a thread loads from A:\nstored as four single floats"),
    ]:
        sheet.box(13.5, y, 0.9, 0.9, shade)
        sheet.text(14.8, y + 0.45, words, 9, "left")
    sheet.save("14-register-tiling/transposed-tile")


def wide_banks() -> None:
    sheet = Sheet(38, 11.5)
    for top, gap, title in [(0.8, 8, "lanes 8 words apart: two passes"), (7.2, 4, "lanes 4 words apart: one pass")]:
        sheet.text(21, top, title, 11)
        sheet.text(4.6, top + 1.3, "bank", 9, "right")
        for bank in range(0, 32, 4):
            sheet.text(5.5 + bank, top + 1.3, bank, 9)
        for line in range(gap // 4):
            sheet.text(4.6, top + 2.6 + 1.4 * line, f"pass {line + 1}", 9, "right")
            sheet.grid((5, top + 1.9 + 1.4 * line), (1, 32), lambda row, col: (PALE, ""), (1, 1.4))
        for lane in range(8):
            line, bank = divmod(lane * gap, 32)
            sheet.box(5 + bank, top + 1.9 + 1.4 * line, 4, 1.4, ORANGE if line else SKY, f"lane {lane}")
    sheet.save("14-register-tiling/wide-banks")


def ldmatrix() -> None:
    sheet, colours = Sheet(38, 20), (SKY, ORANGE, MINT, YELLOW)
    sheet.text(9, 0.8, "shared memory: the lane that points at each piece", 10)
    sheet.grid((1, 2), (16, 2), lambda row, col: (colours[row // 8 + 2 * col], f"lane {row + 16 * col}"), (8, 1))
    sheet.arrow((17.5, 10), (20.5, 10))
    sheet.text(29, 0.8, "registers: the lane that receives each pair", 10)
    sheet.grid((21, 2), (16, 8), lambda row, col: (colours[row // 8 + col // 4 * 2], row % 8 * 4 + col % 4), (2, 1))
    for register, colour in enumerate(colours):
        sheet.box(5 + 8 * register, 18.6, 1, 1, colour)
        sheet.text(6.3 + 8 * register, 19.1, f"into from_a[{register}]", 9, "left")
    sheet.save("15-tensor-cores/ldmatrix")


def draw() -> None:
    swizzle("09-bank-conflicts/swizzle", 3, "bank", "column")
    swizzle("15-tensor-cores/swizzle", 1, "banks", "piece")
    transposed_tile()
    wide_banks()
    ldmatrix()
