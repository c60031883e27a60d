"""What attention computes, and how its work is cut up: lesson 21."""

import numpy as np
from sheet import MINT, Sheet

from gpulab.plots.canvas import ORANGE, PALE, SKY, WHITE, YELLOW


def one_query() -> None:
    query, keys, values = np.array([2, 1]), np.array([[0, 1], [1, 0], [0, 0]]), np.array([[10, 0], [0, 10], [5, 5]])
    scores = keys @ query
    weights = np.exp(scores) / np.exp(scores).sum()
    sheet = Sheet(26, 11.4)
    sheet.text(3.1, 1.2, 'the query\nof "purrs"', 9, "right")
    sheet.grid((3.5, 0.6), (1, 2), lambda row, col: (ORANGE, query[col]), (1.4, 1.2))
    sheet.arrow((4.9, 1.9), (4.9, 2.8))
    for x, heading in [(4.9, "keys"), (9.7, "scores"), (16, "weights"), (22.9, "values")]:
        sheet.text(x, 3.3, heading, 11)
    sheet.grid((3.5, 4), (3, 2), lambda row, col: (SKY, keys[row, col]), (1.4, 1.2))
    sheet.grid((9, 4), (3, 1), lambda row, col: (PALE, scores[row]), (1.4, 1.2))
    sheet.grid((21.5, 4), (3, 2), lambda row, col: (MINT, values[row, col]), (1.4, 1.2))
    for row, word in enumerate(["tired", "cat", "purrs"]):
        y = 4.6 + 1.2 * row
        sheet.text(3.1, y, word, 10, "right")
        sheet.box(14, y - 0.6, 5, 1.2)
        sheet.box(14, y - 0.6, 5 * weights[row], 1.2, YELLOW)
        sheet.text(18.8, y, f"{weights[row]:.2f}", 9, "right")
        sheet.text(20.25, y, "×", 11)
    for left, right, words in [(6.6, 8.7, "multiply\nand add"), (10.8, 13.6, "softmax")]:
        sheet.arrow((left, 5.8), (right, 5.8))
        sheet.text((left + right) / 2, 5, words, 9)
    sheet.arrow((22.9, 7.8), (22.9, 9.3))
    sheet.text(23.3, 8.5, "add up", 9, "left")
    sheet.grid((21.5, 9.5), (1, 2), lambda row, col: (ORANGE, f"{(weights @ values)[col]:.1f}"), (1.4, 1.2))
    sheet.text(21.1, 10.1, 'the output of "purrs"', 9, "right")
    sheet.save("21-attention/one-query")


def shrinking() -> None:
    scores, sheet = np.array([1, 2, 0, 3]), Sheet(30, 11.5)
    for left, seen, peak, title in [
        (1, 3, 2, "three scores seen:\nthe peak is 2"),
        (11, 3, 3, "a 3 arrives: multiply\nthem all by exp(2 − 3)"),
        (21, 4, 3, "add the new term:\nthe peak is 3"),
    ]:
        terms = np.exp(scores[:seen] - peak)
        sheet.text(left + 4, 1.1, title)
        for place, term in enumerate(terms):
            sheet.box(left + 2 * place, 8.4 - 5 * term, 1.9, 5 * term, SKY if place < 3 else ORANGE)
            sheet.text(left + 2 * place + 0.95, 7.9 - 5 * term, f"{term:.2f}", 9)
            sheet.text(left + 2 * place + 0.95, 9, f"score\nof {scores[place]}", 8)
        sheet.text(left + 4, 10.5, f"total = {terms.sum():.2f}", 11)
    for left in (8, 18):
        sheet.arrow((left, 5.5), (left + 2, 5.5))
    sheet.save("21-attention/shrinking")


def two_jobs() -> None:
    sheet, side, ty, tx = Sheet(30, 17.4), 6, 1, 4

    def tile(left: float, top: float, name: str, colour: str, row: int | None, col: int | None) -> None:
        def cell(y: int, x: int) -> tuple[str, str]:
            return colour if row in (None, y) and col in (None, x) else PALE, ""

        sheet.grid((left, top), (side, side), cell, (0.8, 0.8))
        sheet.text(left + 2.4, top + 5.5, name, 9)

    sheet.text(15, 0.7, "first job: tx picks a key, and the thread computes one score", 11)
    tile(3, 1.6, "row ty of tile_q", ORANGE, ty, None)
    tile(12, 1.6, "row tx of tile_k", SKY, tx, None)
    tile(22, 1.6, "its score becomes weights[ty, tx]", YELLOW, ty, tx)
    sheet.text(15, 9.6, "second job: tx picks a column, and the thread computes one output", 11)
    tile(3, 10.5, "row ty of weights", YELLOW, ty, None)
    tile(12, 10.5, "column tx of tile_v", MINT, None, tx)
    tile(22, 10.5, "out[ty, tx]", ORANGE, ty, tx)
    for y in (4, 12.9):
        sheet.text(9.9, y, "with")
        sheet.arrow((17.8, y), (21, y))
    sheet.save("21-attention/two-jobs")


def causal_tiles() -> None:
    sheet, tokens, side, unit = Sheet(30, 16.6), 14, 4, 0.85

    def cell(query: int, key: int) -> tuple[str, str]:
        if key // side > query // side:
            return WHITE, ""
        return PALE if query >= tokens else SKY if key <= query else ORANGE, ""

    sheet.text(4.5 + 8 * unit, 0.8, "keys", 11)
    sheet.text(1.6, 2 + 8 * unit, "queries", 11)
    sheet.grid((4.5, 2), (16, 16), cell, (unit, unit))
    for block in range(4):
        sheet.text(4.2, 2 + (block + 0.5) * side * unit, f"block {block}", 9, "right")
        for phase in range(4):
            sheet.frame(4.5 + phase * side * unit, 2 + block * side * unit, side * unit, side * unit)
    for y, colour, words in [
        (4, SKY, "a score that counts"),
        (6.5, ORANGE, "a later key: its score is\nreplaced by minus infinity"),
        (9, WHITE, "a tile of nothing but later\nkeys: it is never visited"),
        (11.5, PALE, "a query past the end:\nits output is not stored"),
    ]:
        sheet.box(19.6, y, 1, 1, colour)
        sheet.frame(19.6, y, 1, 1)
        sheet.text(21.1, y + 0.5, words, 10, "left")
    sheet.save("21-attention/causal-tiles")


def patch() -> None:
    sheet = Sheet(30, 10.4)
    for left, side, title in [(5, 1, "one score for each thread"), (19.5, 4, "a patch of 4 by 4 for each thread")]:
        middle = left + 0.6 * side
        sheet.text(middle, 0.7, title, 11)
        sheet.grid((left, 2), (1, side), lambda row, col: (SKY, "k"), (1.2, 1.2))
        sheet.grid((left - 1.6, 3.6), (side, 1), lambda row, col: (ORANGE, "q"), (1.2, 1.2))
        sheet.grid((left, 3.6), (side, side), lambda row, col: (YELLOW, "+="), (1.2, 1.2))
        sheet.text(middle, 9.5, f"{2 * side} floats loaded for {side**2} multiply-add" + "s" * (side > 1))
    sheet.save("21-attention/patch")


def draw() -> None:
    one_query()
    shrinking()
    two_jobs()
    causal_tiles()
    patch()
