"""New passwords: a table to hand out, and their hashes for the hub."""

import secrets
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from gpulab.hub import HASHES, dump_hashes, hashed, read_hashes, user_name
from gpusim.errors import UserError

from .handout import write_whole
from .roster import Student
from .spreadsheets import as_csv

# No digits, so that a spreadsheet never reads a number or a date, and no letters that look like digits.
_LETTERS = "abcdefghjkmnpqrstuvwxyz"


def issue_logins(students: Sequence[Student], folder: Path, reset: Sequence[str], prune: bool) -> list[str]:
    """Give a password to each student who has none or is in `reset`. Returns what to tell the instructor."""
    path = folder / "hub" / HASHES
    hashes = read_hashes(path) if path.exists() else {}
    listed, again = {student.user for student in students}, set(map(user_name, reset))
    if unknown := again - listed:
        raise UserError(f"The roster has no user {min(unknown)!r}. Give the username from the table of passwords.")

    new = {student: _password() for student in students if student.user not in hashes or student.user in again}
    absent = sorted(hashes.keys() - listed)
    hashes = {user: stored for user, stored in hashes.items() if user in listed or not prune}
    hashes |= {student.user: hashed(password) for student, password in new.items()}

    report = [f"Passwords: {len(new)} new, {len(students) - len(new)} unchanged."]
    try:
        if not folder.exists():
            folder.mkdir(mode=0o700, parents=True)
            (folder / ".gitignore").write_text("*\n")
        if new:  # the table first, so that no password takes effect unseen
            report.append(f"Hand out the rows of {_write_table(new, folder)}, and then delete it.")
        write_whole(path, dump_hashes(hashes).encode())
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error
    if absent:
        fate = "now removed" if prune else "kept until you add --prune"
        report.append(f"Not in this roster, and {fate}: {', '.join(absent)}.")
    if again or (absent and prune):
        report.append("The hub logs out each user who was reset or removed, and stops their server. Their files stay.")
    return [*report, f"The hub's setting is GPULAB_LOGINS={path.parent.resolve()}"]


def _password() -> str:
    return "-".join("".join(secrets.choice(_LETTERS) for _ in range(4)) for _ in range(3))


def _write_table(passwords: dict[Student, str], folder: Path) -> Path:
    """A new file each time, because an earlier one may not have been handed out yet."""
    names = (folder / f"passwords-{number}.csv" for number in count(1))
    path = next(name for name in names if not name.exists())
    rows = [(student.name, student.email, student.user, password) for student, password in passwords.items()]
    path.touch(mode=0o600)
    path.write_bytes(as_csv(("name", "email", "username", "password"), rows).encode("utf-8-sig"))  # Excel needs a BOM
    return path
