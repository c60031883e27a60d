"""What the stop button shows when it finds gpulab at work: the learner's line, and none of our own stack."""

import traceback
from types import TracebackType
from typing import Any

from gpusim.host import is_our_file


def show_stop(shell: Any, kind: type, stop: Any, stack: TracebackType, tb_offset: int | None = None) -> None:
    """A handler for IPython's set_custom_exc. A stopped launch already has words of its own."""
    frames = list(traceback.walk_tb(stack))
    is_ours = any(is_our_file(frame.f_code.co_filename) for frame, _ in frames)
    if is_ours and not hasattr(stop, "_render_traceback_"):
        described = zip(frames, traceback.extract_tb(stack), strict=True)
        lines = [summary.line or "" for (frame, _), summary in described if frame.f_globals is shell.user_ns]
        # IPython turns a magic into a call that the learner never wrote.
        typed = [line for line in lines[-1:] if line and not line.startswith("get_ipython()")]
        stop._render_traceback_ = lambda: [f"Stopped on this line:\n    {typed[0]}" if typed else "Stopped."]
    shell.showtraceback((kind, stop, stack), running_compiled_code=True)
