"""What the student's process and the grader's agree on about a tape."""

from typing import Any

from gpulab.core import NotSolved
from gpulab.exercises import describe
from gpusim.errors import Unavailable
from gpusim.findings import ShortError

ERRORS: dict[str, type[Exception]] = {"stub": NotSolved, "unavailable": Unavailable}


def encode_error(error: BaseException) -> list[str]:
    kind = "stub" if isinstance(error, NotImplementedError) else "raised"
    return ["unavailable" if isinstance(error, Unavailable) else kind, describe(error)[:5000]]


def raise_its_error(call: dict[str, Any]) -> None:
    if "error" in call:
        kind, text = call["error"]
        name, _, message = text.partition(": ")  # so that the checker describes it in the same words
        raise type(name, (ShortError,), {})(message) if kind == "raised" else ERRORS[kind](text)


def signature(arguments: Any) -> str:
    """All that an answer may depend on: the shapes of its arrays, and its other arguments."""
    return repr([(tuple(x.shape), x.dtype.str) if getattr(x, "ndim", 0) else x for x in arguments])
