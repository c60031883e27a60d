"""Reads a student's marks of an earlier version as the present one has them, with the same points."""

from typing import Any

from .marks import NEVER_HAD, NOT_SUBMITTED, UNREADABLE, UNSOLVED

DIGEST_LENGTH = 64
# Version 2 gave a copy that lacked these the share of their points that it earned in the rest of the lesson.
SPARED = {"15-tensor-cores": ("ldmatrix-lanes", "ldmatrix-swizzle", "copy-ring")}


def upgraded(saved: dict[str, Any]) -> dict[str, Any]:
    if saved["version"] == 1:  # it held the latest attempt alone, and its two digests in one
        digest = saved["digest"] and saved["digest"][DIGEST_LENGTH:]
        saved = {
            "version": 2,
            "attempts": [{"lessons": saved["lessons"], "source": saved["student"], "digest": digest}],
        }
    if saved["version"] == 2:
        saved = {"version": 3, "attempts": list(map(_from_version_2, saved["attempts"]))}
    return saved


def _from_version_2(attempt: dict[str, Any]) -> dict[str, Any]:
    """It had one date for each mark, and did not say whether that was the file's or the instructor's. So it stands."""
    for stem, marks in attempt["lessons"].items():
        for mark in marks.values():
            mark["file_date"] = mark.pop("handed_in", None)
            is_tried = not mark["status"].startswith((UNSOLVED, NOT_SUBMITTED))
            if mark["file_date"] is None and is_tried and attempt.get("is_late") is None:
                mark["file_date"] = 0  # it was on time, and must stay so if it is marked again
        if not all(mark["status"].startswith(UNREADABLE) for mark in marks.values()):
            marks |= {name: {"status": NEVER_HAD} for name in SPARED.get(stem, ()) if name not in marks}
    return attempt | {"arrivals": {stem: {"by_files": True} for stem in attempt["lessons"] if stem}}
