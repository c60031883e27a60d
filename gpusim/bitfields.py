"""Several small numbers in one int64, so that NumPy can move and compare them as one."""

from itertools import accumulate
from typing import Any, NamedTuple


class Field(NamedTuple):
    shift: int
    bits: int

    @property
    def largest(self) -> int:
        return (1 << self.bits) - 1

    @property
    def mask(self) -> int:
        return self.largest << self.shift

    def of(self, packed: Any) -> Any:
        return packed >> self.shift & self.largest

    def holding(self, value: Any) -> Any:
        """The integer with `value` in this field, and 0 in the others."""
        return value << self.shift

    def replaced(self, packed: Any, value: Any) -> Any:
        return packed & ~self.mask | self.holding(value)

    def and_above(self, packed: Any) -> Any:
        """This field and the more significant ones, as one number."""
        return packed >> self.shift


def fields(*widths: int) -> list[Field]:
    """Fields of these many bits, from the least significant up."""
    return [Field(end - bits, bits) for bits, end in zip(widths, accumulate(widths), strict=True)]
