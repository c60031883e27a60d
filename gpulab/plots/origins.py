"""The picture of where a value came from: finds what lies behind it, and chooses how to draw that."""

from gpusim.findings import SURVIVABLE
from gpusim.interpreter import MAX_KEPT_BYTES, Flow, Value, behind

from ..core import Trace
from .accesses import check_name, flat_index, launch_of
from .canvas import Picture
from .origin_arrays import draw_arrays
from .origin_steps import Launch, counted, grouped
from .origin_trees import draw_trees, suits_a_tree

MOST_LAUNCHES = 4


def provenance(
    trace: Trace, element: int | tuple[int, ...], array: str | None = None, view: str | None = None
) -> Picture:
    """The inputs whose values reached `element` of an output, and their way through shared memory and shuffles.

    `array` names the output, if it is not the one written last. `view` is "arrays", which marks cells, or "tree",
    which joins threads; by default it is the one that suits the kernel.
    """
    if view not in (None, "arrays", "tree"):
        raise ValueError(f'view is "arrays" or "tree", not {view!r}.')
    name, writes = last_writes(trace, element, array)
    parts = list(grouped(behind(writes), lambda value: value.flow).values())
    launches = [Launch(values, is_last=values is parts[-1], is_alone=len(parts) == 1) for values in parts]
    title = f"Where {name} came from\n{_summary(launches)}"
    if len(launches) > MOST_LAUNCHES:
        title += f"\nOf the {len(launches)} launches behind it, these are the first and the last {MOST_LAUNCHES - 1}."
        del launches[1 : 1 - MOST_LAUNCHES]
    if forgotten := len(trace.runs) - len(trace.replays):
        title += f"\nThe trace kept nothing from before launch {forgotten + 1}, so the picture goes no further back."
    is_tree = view == "tree" or (view is None and suits_a_tree(launches))
    return (draw_trees if is_tree else draw_arrays)(title, launches).shown()


def last_writes(trace: Trace, element: int | tuple[int, ...], array: str | None) -> tuple[str, list[Value]]:
    """The element's name, and the write that gave it its value (or several, if it was written in pieces)."""
    run = launch_of(trace)
    check_name(array)
    for fault in (finding for finding in run.findings if finding.is_fault and finding.kind not in SURVIVABLE):
        raise ValueError(f"A fault stopped {run.kernel}, so there is no result to follow.\n{fault}")
    if run.sample:
        raise ValueError(
            f"{run.kernel} is a large launch, so the simulator watched only {run.sampling}, and a value cannot be "
            "followed through a sample. Trace a smaller problem, such as 64 by 64."
        )
    if not trace.replays:
        raise ValueError(
            f"The arrays of {run.kernel} take more than {MAX_KEPT_BYTES // 2**20} MiB, which is too much to follow a "
            "value through. Trace a smaller problem, such as 64 by 64."
        )
    flow: Flow | None = Flow(trace.replays, len(trace.runs))
    names: dict[str, None] = {}
    while flow:
        for region in flow.outputs():
            names[(label := flow.labels[region]).name] = None
            if label.name == (array := array or label.name):
                size = label.itemsize
                offset = size * flat_index(label.name, label.shape, element)
                if writes := flow.result_in(region.base, region.start + offset, size):
                    return label.element(offset, size), writes
                raise ValueError(f"No thread wrote {label.element(offset, size)}.")
        flow = flow.earlier
    others = f" They wrote {', '.join(names)}." * bool(names)
    raise ValueError(f"The kernels of this trace did not write {array or 'global memory'}.{others}")


def _summary(launches: list[Launch]) -> str:
    reads = [value for launch in launches for step in launch.steps for value in step if value.kind == "read"]
    inputs = grouped((r for r in reads if not r.sources and not r.is_unwritten), lambda read: read.label.name)
    counts = {name: len({i for read in found for i in read.elements}) for name, found in inputs.items()}
    parts = [f"{counted(count, 'element')} of {name}" for name, count in sorted(counts.items())]
    if garbage := {(r.flow, r.label, r.block * (r.space == "shared"), r.offset) for r in reads if r.is_unwritten}:
        parts.append(f"{counted(len(garbage), 'cell')} that nobody wrote")
    if not parts:
        return "It was made from constants and indices, and from no array's values."
    return f"It was made from {', '.join(parts[:-1])}{' and ' * (len(parts) > 1)}{parts[-1]}."
