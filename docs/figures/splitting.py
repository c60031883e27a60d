"""How blocks share one long sum: lesson 18."""

from sheet import MINT, Sheet

from gpulab.plots.canvas import ORANGE, PALE, SKY


def layers() -> None:
    sheet, colours = Sheet(36, 14.5), (SKY, ORANGE, MINT)
    sheet.text(7, 4.6, "A, which is M by K")
    sheet.text(16.5, 0.5, "B, which is K by N")
    sheet.text(14, 7.2, "×", 14)
    sheet.text(24.5, 0.5, "a layer for each part")
    sheet.text(33, 4.6, "C")
    for part, colour in enumerate(colours):
        top = 1.2 + 4 * part
        sheet.box(1 + 4 * part, 5.7, 4, 3, colour, f"part {part}")
        sheet.box(15, top, 3, 4, colour, f"part {part}")
        sheet.arrow((18.4, top + 2), (22.6, top + 2))
        sheet.box(23, top + 0.5, 3, 3, colour, f"layer {part}")
        sheet.arrow((26.4, top + 2), (31.1, 6.4 + 0.8 * part))
    sheet.box(31.5, 5.7, 3, 3, PALE, "their sum")
    sheet.text(20.5, 13.9, "the first launch multiplies")
    sheet.text(30.5, 13.9, "the second adds")
    sheet.save("18-any-shape/layers")


def draw() -> None:
    layers()
