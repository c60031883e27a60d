"""What all the frames of one kernel and one geometry start with. It is worked out once, since small launches repeat."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from ..geometry import WARP, Geometry
from ..heap import Array
from ..interpreter.batch import BlockBatch
from ..interpreter.instructions import SPECIAL
from .emitter import I64
from .frame_layout import BLOCK_FIELDS, FrameField, LoopTest, Wait
from .stamps import FIRST_TIME, block_shift
from .translation import Translation

MOST_KEPT = 16  # for each translation


class FrameTemplate:
    def __init__(self, translation: Translation, geometry: Geometry) -> None:
        thread = translation.thread
        self.block_fields, self._warp_fields = thread.block_record.fields, thread.warp_record.fields
        self.places = {name: item.offset // I64.itemsize for name, item in self.block_fields.items()}
        self.named = defaultdict[str, list[FrameField]](list)
        for name in (name for name in self.block_fields if isinstance(name, FrameField)):
            self.named[name.what].append(name)
        self.latest, self.distances = (
            np.array([self.places[name] for name in self.named[what]], int) for what in ("latest", "distance")
        )
        self.visits = self.places["visits"] + np.array(translation.counted_at)
        self.loop_tests: list[LoopTest] = [name.of for name in self.named["distance"]]
        self.record = np.zeros(thread.block_record.size // I64.itemsize, I64)
        self.warps = np.zeros((geometry.slots // WARP, thread.warp_record.size), np.uint8)
        batch = BlockBatch(geometry, np.zeros(1, int), 0, set())
        self.lanes("first_state", self.warps)[...] = np.where(batch.alive, 0, int(Wait.EXITED)).reshape(-1, WARP)
        for special in SPECIAL.keys() & self._warp_fields.keys():
            values = np.resize(SPECIAL[special](batch), batch.size)
            self.lanes(special, self.warps)[...] = values.astype(int).reshape(-1, WARP)
        offered, agreed = (self._warp_fields[name].offset for name in ("offered", "agreed"))
        specials = (SPECIAL.keys() & self.block_fields.keys()) - set(BLOCK_FIELDS)
        settings = {
            "grid_x": geometry.grid[0],
            "grid_y": geometry.grid[1],
            "threads": geometry.threads,
            "warps": len(self.warps),
            "warp_bytes": thread.warp_record.size,
            "offered_at": offered,
            "agreed_at": agreed,
            "exchange_bytes": agreed - offered,
            "block_shift": block_shift(geometry),
            "time_mask": (1 << block_shift(geometry)) - 1,
            "grid_time": FIRST_TIME,
            **{special: SPECIAL[special](batch)[0] for special in specials},
        }
        self.record[[self.places[name] for name in settings]] = list(settings.values())

    def lanes(self, name: Hashable, warps: Array) -> Array:
        """A field of the warps' records, with a row for each warp."""
        offset, dtype, count = self._warp_fields[name]
        return warps[:, offset : offset + count * dtype.itemsize].view(dtype)


def template_for(translation: Translation, geometry: Geometry) -> FrameTemplate:
    kept = translation.templates
    if (template := kept.get(geometry)) is None:
        if len(kept) >= MOST_KEPT:
            kept.clear()
        template = kept[geometry] = FrameTemplate(translation, geometry)
    return template
