"""What is asked of a run, and what it finds."""

from dataclasses import dataclass, field
from pathlib import Path

PASSED, FAILED, UNSOLVED = "passed", "failed", "not solved yet"
TIMEOUT, CRASHED, NO_MEMORY = "timeout", "crashed", "out of memory"
NOT_SUBMITTED, NOT_GRADED = "not submitted", "not graded"  # these two have no score


@dataclass(frozen=True)
class Settings:
    lessons: tuple[str, ...]  # the names of those to mark
    extra: str | None
    seconds: float
    gibibytes: float

    @property
    def own_folder(self) -> Path | None:
        return Path(self.extra) if self.extra else None


@dataclass
class Mark:
    status: str
    message: str = ""
    mistake: str = ""
    pictures: list[str] = field(default_factory=list)  # PNG in base 64


Marks = dict[str, dict[str, Mark]]  # by lesson, and then by exercise


def not_graded(why: object) -> Mark:
    return Mark(f"{NOT_GRADED}: {' '.join(str(why).split())[:300]}")


def score(status: str) -> int | None:
    return None if status.startswith((NOT_SUBMITTED, NOT_GRADED)) else int(status == PASSED)
