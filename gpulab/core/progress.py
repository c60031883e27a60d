"""A progress bar that leaves nothing behind, in a terminal or in a notebook."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from gpusim.host import running_shell


class _InPlace:
    """Takes tqdm's text to an output of its own. A notebook shows stderr in red, and keeps the red when it is empty."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._shown: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        data = {"text/plain": text.strip()} if text.strip() else {}
        if self._shown:
            # display() would skip an update that is empty.
            running_shell().display_pub.publish(data, transient={"display_id": self._shown.display_id}, update=True)
        elif data:
            self._shown = display(data, raw=True, display_id=True)

    def flush(self) -> None:
        """Each write has been sent."""


def progress_bar(description: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """`options` are tqdm's."""
    if hasattr(running_shell(), "kernel"):
        options["file"] = _InPlace()
    elif not sys.stderr.isatty():  # a log, or a %%terminal cell, would keep every state of the bar
        options["disable"] = True
    return tqdm(items, description, leave=False, **options)


@contextmanager
def blocks_finished(kernel: str, blocks: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to tell how many have. A bar costs as much as a small launch, so only a long one gets it."""
    bars, shown_from = list[tqdm](), time.monotonic() + 3

    def tell(finished: int) -> None:
        if bars:
            bars[0].update(finished - bars[0].n)
        elif time.monotonic() > shown_from:
            layout = "{desc}: {n:,} of {total:,} blocks {bar}"  # the simulator's rate says nothing about a GPU's
            options = {"total": blocks, "initial": finished, "bar_format": layout, "miniters": 0}
            bars.append(progress_bar(f"Simulating {kernel}", None, **options))

    try:
        yield tell
    finally:
        for bar in bars:
            bar.close()
