"""A progress bar that leaves nothing behind, in a terminal or in a notebook."""

import sys
from collections.abc import Iterable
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
