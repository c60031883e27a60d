"""From a channel's stored bits to the 32 bits that a kernel gets, alone or as a blend of several texels."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..syntax import Register
from .samplers import Sampler
from .writer import PtxWriter

F: Any = np.float32
ZERO: Any = 0
WEIGHT_BITS = 8
WHOLE = 1 << WEIGHT_BITS
NUDGE = 1 + 2.0**-45  # a card rounds a blend's ties away from zero


def as_result(write: PtxWriter, sampler: Sampler, channel: int, stored: Register) -> Register:
    kind = sampler.format.kind
    if not sampler.scales_values:
        return stored if stored.dtype.itemsize == 4 else write(f"cvt.{kind[0]}32.{kind}", stored)
    value = _scaled(write, write(f"cvt.rn.f32.{kind}", stored), np.iinfo(sampler.format.dtype).max)
    return _from_srgb(write, value) if sampler.is_srgb and channel < 3 else value


def blended(write: PtxWriter, sampler: Sampler, channel: int, texels: Sequence[Any], weights: Sequence[Any]) -> Any:
    """The sum is exact, and is then rounded: to 16 bits, unless the channel has 32."""
    kind, is_srgb = sampler.format.kind, sampler.is_srgb and channel < 3
    if sampler.scales_values and not is_srgb:
        numbers = [write(f"cvt.s32.{kind}", texel) for texel in texels]
        total = reduce(lambda total, pair: write("mad.lo.s32", *pair, total), zip(numbers, weights, strict=True), ZERO)
        largest = np.iinfo(np.uint16 if kind[0] == "u" else np.int16).max
        scale = np.float64(largest / np.iinfo(sampler.format.dtype).max / WHOLE)
        nearest = write("add.f64", write("mul.f64", write("cvt.rn.f64.s32", total), scale), np.float64(0.5))
        return _scaled(write, write("cvt.rn.f32.f64", write("cvt.rmi.f64.f64", nearest)), largest)
    parts = []
    for texel, weight in zip(texels, weights, strict=True):  # with no weight, even an infinity counts for nothing
        value = write("selp.f32", as_result(write, sampler, channel, texel), F(0), write("setp.ne.u32", weight, 0))
        parts.append(write("mul.f64", write("cvt.ftz.f64.f32", value), write("cvt.rn.f64.u32", weight)))
    total = write("mul.f64", reduce(lambda *both: write("add.f64", *both), parts), np.float64(NUDGE / WHOLE))
    return write("cvt.rn.f32.f64", total) if kind == "f32" else write("cvt.f32.f16", write("cvt.rn.f16.f64", total))


def _scaled(write: PtxWriter, number: Register, largest: int) -> Register:
    return write("max.f32", write("div.rn.f32", number, F(largest)), F(-1))


def _from_srgb(write: PtxWriter, value: Register) -> Register:
    """A card's table has 8 significant bits."""
    logarithm = write("lg2.approx.f32", write("fma.rn.f32", value, F(1 / 1.055), F(0.055 / 1.055)))
    curved, straight = (
        write("ex2.approx.f32", write("mul.f32", logarithm, F(2.4))),
        write("div.rn.f32", value, F(12.92)),
    )
    linear = write("selp.f32", straight, curved, write("setp.le.f32", value, F(0.04045)))
    return write("and.b32", write("add.u32", linear, 0x8000), 0xFFFF0000)
