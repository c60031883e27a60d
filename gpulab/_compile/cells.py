"""Line numbers as the notebook's editor shows them."""

import sys


def lines_above(text: str) -> int | None:
    """How many lines of its cell come before `text`: IPython drops leading blank lines, and a magic's own."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None or not text.strip():
        return None
    for cell in reversed(shell.history_manager.input_hist_raw):
        if cell.rstrip().endswith(text.rstrip()):
            return cell.rstrip().count("\n") - text.rstrip().count("\n")
    return None
