"""The tag of an unwritten value. It says which of the value's bytes are garbage and where they came from; 0 is a
good value. A tag travels with its value, and is reported only where that is used, because compilers and padded
tiles both read ahead harmlessly."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..bitfields import fields
from ..heap import Array

BYTES, COMPUTED, THREAD, OFFSET, ORIGIN = fields(8, 1, 10, 32, 12)
VARIABLE = 1  # the origin of a register that nothing has written
UNWRITTEN_REGISTER = ORIGIN.holding(VARIABLE) | BYTES.mask

Tags = Array | None  # for each thread; None if all are 0
Word = tuple[Array, Tags]  # a value in each thread, and its tags


def on_bytes(tags: Array, which: Any) -> Array:
    """The same origins, with other bytes unwritten. `which` has a bit for each byte."""
    return np.where(which, BYTES.replaced(tags, which), 0)


def narrowed(tags: Array, itemsize: int) -> Array:
    return on_bytes(tags, BYTES.of(tags) & (1 << itemsize) - 1)


def computed(tags: Array) -> Array:
    """Arithmetic spoils a whole result, and shows that the garbage is no mere padding."""
    return np.where(tags, tags | BYTES.mask | COMPUTED.mask, 0)


def bits_for(flags: Array) -> Array:
    """From a row of flags for each thread, one for each byte, to the field BYTES."""
    return np.packbits(flags, axis=1, bitorder="little")[:, 0].astype(np.int64)


def flags_for(tags: Array, itemsize: int) -> Array:
    return BYTES.of(tags)[:, None] >> np.arange(itemsize) & 1 == 1


def first_of(several: Sequence[Tags]) -> Array:
    first, *others = (tags for tags in several if tags is not None)
    for tags in others:
        first = np.where(first, first, tags)
    return first


def through_choice(values: Sequence[Array], tags: Sequence[Tags]) -> Array:
    """For `condition ? a : b`, whose operands are a, b and the condition."""
    chosen = np.where(values[2], *(0 if side is None else side for side in tags[:2]))
    return first_of([None if tags[2] is None else computed(tags[2]), chosen])


def through_bits(
    function: Callable[..., Sequence[Array]], values: Sequence[Array], tags: Sequence[Tags]
) -> list[Array]:
    """For an operation that moves or masks bits, as those that take a struct apart do.

    A bit of a result is garbage if it differs between garbage of all zeros and garbage of all ones.
    """
    zeros, ones = list(values), list(values)
    for position, (value, own) in enumerate(zip(values, tags, strict=True)):
        if own is not None:
            bits = value.view(f"u{value.itemsize}")
            garbage = flags_for(own, value.itemsize) * np.uint8(1 if value.dtype == bool else 0xFF)
            garbage = garbage.view(bits.dtype).ravel()
            zeros[position], ones[position] = (bits & ~garbage).view(value.dtype), (bits | garbage).view(value.dtype)
    origins, results = first_of(tags), []
    for low, high in zip(function(*zeros), function(*ones), strict=True):
        differing = (low.view(np.uint8) ^ high.view(np.uint8)).reshape(low.size, -1)
        whole = bits_for(differing == 0xFF)  # a byte with a written bit field in it counts as written
        results.append(on_bytes(origins, np.where(whole, whole, bits_for(differing != 0))))
    return results
