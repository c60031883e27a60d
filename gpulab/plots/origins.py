"""The picture of where a value came from: sums up its backward slice, and chooses how to draw that."""

from gpusim.analysis import Contribution, contributions, count_inputs, count_unwritten, last_writes

from ..core import Trace
from .canvas import Picture, counted, launch_of
from .origin_arrays import draw_arrays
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
    launch_of(trace)  # which refuses anything but a trace that holds a launch
    name, writes = last_writes(trace.runs, trace.replays, element, array)
    launches = contributions(writes)
    title = f"Where {name} came from\n{_summary(launches)}"
    if len(launches) > MOST_LAUNCHES:
        title += f"\nOf the {len(launches)} launches behind it, these are the first and the last {MOST_LAUNCHES - 1}."
        del launches[1 : 1 - MOST_LAUNCHES]
    if forgotten := len(trace.runs) - len(trace.replays):
        title += f"\nThe trace kept nothing from before launch {forgotten + 1}, so the picture goes no further back."
    is_tree = view == "tree" or (view is None and suits_a_tree(launches))
    return (draw_trees if is_tree else draw_arrays)(title, launches).shown()


def _summary(launches: list[Contribution]) -> str:
    parts = [f"{counted(count, 'element')} of {name}" for name, count in sorted(count_inputs(launches).items())]
    if garbage := count_unwritten(launches):
        parts.append(f"{counted(garbage, 'cell')} that nobody wrote")
    if not parts:
        return "It was made from constants and indices, and from no array's values."
    return f"It was made from {', '.join(parts[:-1])}{' and ' * (len(parts) > 1)}{parts[-1]}."
