"""A kernel's source, with what each line costs."""

from collections import Counter

from ..core import Trace
from .accesses import launch_of
from .canvas import BLUE, GREEN, ORANGE, PINK, SKY, Picture, write

MAX_LINES, MAX_CHARACTERS = 80, 96
COLUMNS = {
    "global\nsectors": (SKY, ("global_load_sectors", "global_store_sectors", "global_atomic_sectors")),
    "shared\nrequests*": (GREEN, ("shared_load_requests", "shared_store_requests")),
    "bank\nconflicts": (ORANGE, ("shared_load_conflicts", "shared_store_conflicts")),
    "divergent\nbranches": (PINK, ("divergent_branches",)),
    "flops": (BLUE, ("flops",)),
}


def costs(trace: Trace) -> Picture:
    """The source of the last launch, with each line's counters."""
    run = launch_of(trace)
    lines = [site for site in run.listing if site.text.strip()][:MAX_LINES]
    if not lines:
        raise ValueError(f"{run.kernel} did not run, or its source cannot be found.")
    tallies = [run.counters.get(site, Counter()) for site in lines]
    columns = {title: [sum(t[name] for name in names) for t in tallies] for title, (_, names) in COLUMNS.items()}
    columns = {title: counts for title, counts in columns.items() if any(counts)}
    texts = [f"{site.line:>3} {site.text.expandtabs(4)}".rstrip() for site in lines]
    texts = [text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 1] + "…" for text in texts]
    widths = [0.074 * max(map(len, texts)) + 0.2, *[1.2 if run.sample else 0.9] * len(columns)]
    heading = f"{run.kernel}: what each line costs" + f"\n(scaled from a sample: {run.sampling})" * bool(run.sample)
    picture = Picture(heading, max(sum(widths) + 0.3, 4), 0.2 * len(lines) + 1.1)
    source, *bars = picture.subplots(1, len(widths), width_ratios=widths, sharey=True, squeeze=False)[0]
    for row, text in enumerate(texts):
        write(source, 0, row, text, ha="left", family="monospace", in_layout=False)
    for axes, (title, counts) in zip(bars, columns.items(), strict=True):
        axes.barh(range(len(lines)), counts, color=COLUMNS[title][0], alpha=0.5)
        axes.set_title(title, fontsize=8, loc="left")
        for row, count in enumerate(counts):
            write(axes, 0, row, f" {count:,}" if count else "", ha="left")
    for axes in (source, *bars):
        axes.set_ylim(len(lines) - 0.5, -0.5)
        axes.axis("off")
    if any(title.endswith("*") for title in columns):
        picture.supxlabel("* A GPU may make fewer: its assembler merges neighbouring loads.", fontsize=8)
    return picture.shown()
