"""Errors that are the user's to mend, as opposed to faults of gpulab."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .findings import Finding, ShortError, Site


class UserError(ShortError, RuntimeError):
    """What was asked cannot be done, and the message says why. The command prints it with no traceback."""


class CompileError(ShortError):
    """The compiler refused a kernel. `line` is that of its first complaint."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class KernelError(ShortError):
    """A launch had faults, which `findings` lists."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__("\n\n".join(map(str, findings)))
        self.findings = list(findings)


class Refused(Exception):
    """A launch that must not start. It becomes a finding."""

    def __init__(self, kind: str, message: str, topic: str = "") -> None:
        super().__init__(message)
        self.kind, self.topic = kind, topic

    def finding(self, kernel: str, declaration: Site) -> Finding:
        site = declaration if self.kind == "argument" else Site()
        return Finding(self.kind, site.line, str(self), site.text, kernel, topic=self.topic)


@contextmanager
def refused_as(error: Callable[[str], Exception]) -> Iterator[None]:
    """For a call that is no launch."""
    try:
        yield
    except Refused as refusal:
        raise error(str(refusal)) from None


class NeedsGpu(UserError):
    """The simulator has nothing to offer here."""


class Unavailable(UserError):
    """This machine lacks a tool, a newer card, or the right to use one. That is nobody's mistake."""


class CallFailed(UserError):
    """CUDA would return this error. One that only follows from an earlier error is no new mistake."""

    def __init__(self, error: str, reason: str, kind: str = "argument", is_a_consequence: bool = False) -> None:
        super().__init__(f"{error}: {reason}")
        self.error, self.reason, self.kind = error, reason, kind * (not is_a_consequence)
