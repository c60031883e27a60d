"""Puts global memory back as it was, so that a launch can be tried on the real arrays without copying them."""

import numpy as np

from ...heap import Array, Buffer, whole_elements
from ..requests import Target
from .observer import Observer


class Undo(Observer):
    def __init__(self) -> None:
        self._overwritten: list[tuple[Array, Array, Array]] = []  # an array, places in it, and what they held
        self._records: dict[Buffer, Array | None] = {}  # of what is written, which a launch may drop or begin

    def accessing(self, target: Target) -> None:
        request, buffer = target.request, target.buffer
        if request.kind != "read" and target.region.space == "global":
            vectors = target.elements // request.length
            for array in (buffer.data, self._records.setdefault(buffer, buffer.written)):
                if array is not None:
                    view = whole_elements(array, np.dtype(f"V{request.width}"))
                    self._overwritten.append((view, vectors, view[vectors]))
                    self.nbytes += vectors.size * (vectors.itemsize + request.width)

    def put_back(self) -> None:
        for view, places, values in reversed(self._overwritten):
            view[places] = values
        for buffer, written in self._records.items():
            buffer.written = written
