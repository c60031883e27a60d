"""From a texture's coordinates to its texels and their weights, in the fixed point that an H100 was seen to use."""

from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any, NamedTuple

from ..syntax import Address, Register
from .channels import WEIGHT_BITS, WHOLE, F, as_result, blended
from .samplers import GEOMETRIES, Sampler, offset_of
from .writer import PtxWriter

COORDINATE_BITS = 21  # of a normalised one, after the point
FAR, FACES = 2 << COORDINATE_BITS, 6  # beyond the first, every coordinate gives the same
GATHERED = ((0, 1), (1, 1), (1, 0), (0, 0))  # the corners that tld4 gives, in order
Channels = dict[int, Any]  # the values of those that the kernel uses


class Tap(NamedTuple):
    """A place along one axis."""

    offset: Register  # in bytes. It is always inside the texture
    is_outside: Register | None  # with a border


Share = tuple[list[Tap], Any]  # a texel, and its weight in 256ths


class TextureReader:
    def __init__(self, write: PtxWriter, sampler: Sampler, wanted: Collection[int]) -> None:
        self.write, self.sampler, self.wanted = write, sampler, wanted
        self.axes = GEOMETRIES[sampler.geometry][0]
        self._sizes: list[Any] = []
        self._strides: list[Any] = []

    # The kinds of read

    def fetch(self, index: Any) -> Channels:
        """Linear memory has no address modes, and gives zeros outside."""
        write = self.write
        is_outside = write("setp.ge.u32", index, write.field("size"))
        offset = write("mul.lo.u32", write("selp.u32", 0, index, is_outside), self.sampler.format.size)
        return self._value([([Tap(offset, is_outside)], WHOLE)])

    def sample(self, coordinates: Sequence[Any], layer: Any, level: Any) -> Channels:
        write, filtering = self.write, self.sampler.mipmap_filter
        if "cube" in self.sampler.geometry:
            coordinates, layer = self._on_a_face(coordinates, layer)
        if self.sampler.geometry in ("1d", "row"):  # a card takes it for one row, and tex1D reads along its edge
            coordinates = [*coordinates, F(0)][: 1 + (self.sampler.address_modes[1] == "border")]
        if not filtering:
            return self._value(self._around(coordinates, layer, None, WHOLE))
        level = write("add.f32", level, write.field("level_bias"))
        level = write("min.f32", write("max.f32", level, write.field("level_range")), write.field("level_range", 1))
        fixed = write("cvt.rmi.s32.f32", write("mul.f32", level, F(WHOLE)))
        if filtering == "point":
            nearest = write("shr.s32", write("add.s32", fixed, WHOLE // 2), WEIGHT_BITS)
            return self._value(self._around(coordinates, layer, nearest, WHOLE))
        low, high, weight = self._neighbours(fixed)
        finer = self._around(coordinates, layer, low, write("sub.s32", WHOLE, weight))
        return self._value(finer + self._around(coordinates, layer, high, weight))

    def gather(self, coordinates: Sequence[Any]) -> list[Any]:
        """The one channel that is wanted, from the four texels that a linear filter would use."""
        self._enter(None, None)
        taps = []
        for axis in range(2):
            low = self.write("shr.s32", self._from_the_middle(coordinates[axis], axis), WEIGHT_BITS)
            taps.append([self._tap(index, axis) for index in (low, self.write("add.s32", low, 1))])
        return [value for x, y in GATHERED for value in self._value([([taps[0][x], taps[1][y]], WHOLE)]).values()]

    def level_for(self, gradients: Sequence[Sequence[Any]]) -> Register:
        """The one in which the longer step is a texel long."""
        write = self.write
        sizes = [write("cvt.rn.f32.u32", write.field("size", axis)) for axis in range(self.axes)]
        steps = ([write("mul.f32", *pair) for pair in zip(gradient, sizes, strict=False)] for gradient in gradients)
        squares = [reduce(lambda total, x: write("fma.rn.f32", x, x, total), step, F(0)) for step in steps]
        return write("mul.f32", write("lg2.approx.f32", write("max.f32", *squares)), F(0.5))

    # Coordinates

    def _on_a_face(self, direction: Sequence[Any], layer: Any) -> tuple[list[Any], Any]:
        """The faces come in the order +x, -x, +y, -y, +z, -z."""
        write, (x, y, z) = self.write, direction[:3]
        along_x, along_y, along_z = lengths = [write("abs.f32", each) for each in (x, y, z)]
        is_y, is_z = (
            write("setp.ge.f32", along_y, along_x),
            write("setp.ge.f32", along_z, write("max.f32", *lengths[:2])),
        )

        def by_axis(for_x: Any, for_y: Any, for_z: Any, kind: str = "f32") -> Register:
            return write(f"selp.{kind}", for_z, write(f"selp.{kind}", for_y, for_x, is_y), is_z)

        is_negative, down = write("setp.lt.f32", by_axis(x, y, z), F(0)), write("neg.f32", y)
        sign, length = write("selp.f32", F(-1), F(1), is_negative), by_axis(along_x, along_y, along_z)
        signed_z = write("mul.f32", z, sign)
        pair = by_axis(write("neg.f32", signed_z), x, write("mul.f32", x, sign)), by_axis(down, signed_z, down)
        face = write("add.u32", by_axis(0, 2, 4, "u32"), write("selp.u32", 1, 0, is_negative))
        if layer is not None:
            last = write("sub.u32", write("div.u32", write.field("size", 2), FACES), 1)
            face = write("mad.lo.u32", write("min.u32", layer, last), FACES, face)
        return [write("fma.rn.f32", write("div.rn.f32", each, length), F(0.5), F(0.5)) for each in pair], face

    def _enter(self, layer: Any, level: Any) -> Tap:
        """Finds the sizes of that part of the texture, and gives its start."""
        write, texel = self.write, self.sampler.format.size
        self._sizes, start = [write.field("size", axis) for axis in range(3)], write("mov.u32", 0)
        if level is not None:
            self._sizes[: self.axes] = (
                write("max.u32", write("shr.u32", n, level), 1) for n in self._sizes[: self.axes]
            )
            entry = write("mad.wide.u32", level, 4, write("mov.u64", write.record.base))
            start = write("ld.param.u32", Address(entry, write.record.offset + offset_of("level_starts")))
        pitch = write.field("pitch") if level is None else write("mul.lo.u32", self._sizes[0], texel)
        self._strides = [texel, pitch, write("mul.lo.u32", pitch, self._sizes[1])]
        if layer is not None:
            layer = write("min.u32", layer, write("sub.u32", self._sizes[2], 1))
            start = write("mad.lo.u32", layer, self._strides[2], start)
        return Tap(start, None)

    def _fixed_point(self, x: Any, axis: int, bits: int) -> Register:
        """The coordinate in texels, with so many bits after the point, rounded down."""
        write, mode = self.write, self.sampler.address_modes[axis]
        if not self.sampler.scales_coordinates:
            return write("cvt.rmi.s32.f32", write("mul.ftz.f32", x, F(1 << bits)))
        x = write("cvt.rmi.f32.f32", write("mul.ftz.f32", x, F(1 << COORDINATE_BITS)))
        if period := {"wrap": 1, "mirror": 2}.get(mode, 0) << COORDINATE_BITS:
            x = write(
                "sub.f32", x, write("mul.f32", write("cvt.rmi.f32.f32", write("mul.f32", x, F(1 / period))), F(period))
            )
        fixed = write("max.s32", write("min.s32", write("cvt.rmi.s32.f32", x), FAR), -FAR)
        return write(
            "cvt.u32.u64", write("shr.s64", write("mul.wide.s32", fixed, self._sizes[axis]), COORDINATE_BITS - bits)
        )

    def _from_the_middle(self, x: Any, axis: int) -> Register:
        """Of the first texel, to the nearest 256th."""
        halves = self.write("max.s32", self._fixed_point(x, axis, WEIGHT_BITS + 1), -(2**30))
        return self.write("shr.s32", self.write("sub.s32", halves, WHOLE - 1), 1)

    def _neighbours(self, fixed: Register) -> tuple[Register, Register, Register]:
        """The two places around it, and the second's weight. One with no weight is not read: it may be unwritten."""
        write = self.write
        low, weight = write("shr.s32", fixed, WEIGHT_BITS), write("and.b32", fixed, WHOLE - 1)
        return low, write("add.s32", low, write("min.u32", weight, 1)), weight

    def _tap(self, index: Register, axis: int) -> Tap:
        write, size, mode = self.write, self._sizes[axis], self.sampler.address_modes[axis]
        is_outside = write("setp.ge.u32", index, size) if mode == "border" else None
        if mode == "wrap":  # it is at most one texel outside
            index = write("selp.s32", size, write("add.s32", index, 1), write("setp.lt.s32", index, 0))
            index = write("selp.s32", 0, write("sub.s32", index, 1), write("setp.gt.s32", index, size))
        elif mode == "mirror":
            index = write("min.s32", index, write("mad.lo.s32", size, 2, write("not.b32", index)))
        return Tap(write("mul.lo.u32", write.clamped(index, size), self._strides[axis]), is_outside)

    def _around(self, coordinates: Sequence[Any], layer: Any, level: Any, whole: Any) -> list[Share]:
        """The texels that have a part in a value from one level, whose weights add up to `whole`."""
        start = self._enter(layer, level)
        if not self.sampler.is_linear:
            return [([start, *(self._tap(self._fixed_point(x, n, 0), n) for n, x in enumerate(coordinates))], whole)]
        shares: list[Share] = [([start], whole)]
        for axis in (axis for axis in (2, 0, 1) if axis < len(coordinates)):  # the order decides how weights round
            *places, weight = self._neighbours(self._from_the_middle(coordinates[axis], axis))
            pair = [self._tap(index, axis) for index in places]
            shares = [
                ([*taps, tap], part)
                for number, (taps, total) in enumerate(shares)
                for tap, part in zip(pair, self._split(total, weight, axis == 1 and number % 2 == 0), strict=True)
            ]
        return shares

    def _split(self, whole: Any, weight: Register, ties_go_down: bool) -> tuple[Register, Register]:
        """The products of weights have 8 bits too."""
        write = self.write
        part = write("shr.u32", write("mad.lo.u32", whole, weight, WHOLE // 2 - ties_go_down), WEIGHT_BITS)
        return write("sub.u32", whole, part), part

    # Values

    def _value(self, shares: Sequence[Share]) -> Channels:
        texels, weights = [self._texel(taps) for taps, _ in shares], [weight for _, weight in shares]
        if len(shares) == 1:
            return {n: as_result(self.write, self.sampler, n, stored) for n, stored in texels[0].items()}
        return {n: blended(self.write, self.sampler, n, [texel[n] for texel in texels], weights) for n in texels[0]}

    def _texel(self, taps: Sequence[Tap]) -> Channels:
        """As it is stored."""
        write, kind, count = self.write, self.sampler.format.kind, self.sampler.format.channels
        stored = tuple(write.register(kind) for _ in range(count))
        address = write.address(reduce(lambda *both: write("add.u32", *both), (tap.offset for tap in taps)))
        form = f"b{8 * stored[0].dtype.itemsize}"
        write.emit(f"ld.global{f'.v{count}' * (count > 1)}.{form}", stored if count > 1 else stored[0], address)
        values = {channel: stored[channel] for channel in self.wanted if channel < count}
        if borders := [tap.is_outside for tap in taps if tap.is_outside]:
            is_outside = reduce(lambda *both: write("or.pred", *both), borders)
            return {n: write(f"selp.{form}", write.field("border", n), old, is_outside) for n, old in values.items()}
        return values
