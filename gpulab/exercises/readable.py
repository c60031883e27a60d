"""What an answer may read back to the host: an input that says so, and values on their way to constant memory."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusim.views import INTO_VARIABLE, ReadableArray, SimArray

from ..core import to_device


@dataclass(frozen=True)
class Readable:
    """An input, such as a filter, whose values the host may use. As with a plain number, marking does not vary it."""

    values: np.ndarray

    def to_device(self) -> Any:
        array = to_device(self.values)
        return ReadableArray.over(array) if isinstance(array, SimArray) else array


def unwrapped(inputs: list[Any]) -> list[Any]:
    return [x.values if isinstance(x, Readable) else x for x in inputs]


def bytes_relayed(events: Counter[str], inputs: list[Any]) -> int:
    """Of the inputs, which the host put into variables unchanged. Marking can replay that, and no arithmetic."""
    given = {event.removeprefix(INTO_VARIABLE): n for event, n in events.items() if event.startswith(INTO_VARIABLE)}
    arrays = [x for x in inputs if isinstance(x, np.ndarray)]
    return sum(n for text, n in given.items() if any(bytes.fromhex(text) in x.tobytes() for x in arrays))
