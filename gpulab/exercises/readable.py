"""What an answer may read back to the host: an input that says so, and values on their way to constant memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusim.frontends.cupy import SimArray

from ..core import to_device


class ReadableArray(SimArray):
    """No listener hears that it was read, so the answer may know it as it knows a shape."""

    def get(self) -> np.ndarray:
        return self.contents.copy()


@dataclass(frozen=True)
class Readable:
    """An input, such as a filter, whose values the host may use. An answer may depend on them, as on a number."""

    values: np.ndarray

    def to_device(self) -> Any:
        array = to_device(self.values)
        return ReadableArray.over(array) if isinstance(array, SimArray) else array


def unwrapped(inputs: list[Any]) -> list[Any]:
    return [x.values if isinstance(x, Readable) else x for x in inputs]


def bytes_relayed(put_in_variables: list[bytes], inputs: list[Any]) -> int:
    """Of the inputs, which the host put into variables unchanged. That is a copy, and no arithmetic."""
    arrays = [x for x in inputs if isinstance(x, np.ndarray)]
    return sum(len(data) for data in put_in_variables if any(data in x.tobytes() for x in arrays))
