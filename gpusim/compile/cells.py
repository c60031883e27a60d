"""Line numbers as the notebook's editor shows them."""

from ..host import running_shell


def lines_above(text: str) -> int | None:
    """How many lines of its cell come before `text`: IPython drops leading blank lines, and a magic's own."""
    shell = running_shell()
    if shell is None or not text.strip():
        return None
    history, text = shell.history_manager, text.rstrip()
    for typed, translated in zip(history.input_hist_raw[::-1], history.input_hist_parsed[::-1], strict=False):
        if typed.rstrip().endswith(text) or translated.rstrip() == text:
            return typed.rstrip().count("\n") - text.count("\n")
    return None
