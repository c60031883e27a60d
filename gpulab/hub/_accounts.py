"""User names, and the file of password hashes that `gpulab logins` writes and the hub reads."""

import hashlib
import json
import re
import secrets
import unicodedata
from pathlib import Path

from ._errors import HubError

HASHES = "hashes.json"
_VERSION = 1  # also fixes scrypt's parameters


def user_name(text: str) -> str:
    """The one spelling of a name, however it is typed. It is safe in a URL's path and in a spreadsheet's cell."""
    visible = (c for c in unicodedata.normalize("NFKC", text).lower() if unicodedata.category(c) != "Cf")
    words = "".join(c if unicodedata.category(c)[0] in "LMN" or c in "._@+-'" else " " for c in visible)
    return "-".join(words.split()).strip(".@+-'")


def hashed(password: str, salt: str | None = None) -> str:
    salt = salt or secrets.token_hex(16)
    digest = hashlib.scrypt(password.encode(), salt=bytes.fromhex(salt), n=2**14, r=8, p=1, dklen=32)
    return f"{salt}:{digest.hex()}"


def matches(password: str, stored: str | None) -> bool:
    """An unknown user, with nothing stored, takes as long to refuse as a known one."""
    stored = stored or ""
    return secrets.compare_digest(hashed(password, stored.partition(":")[0]), stored)


def dump_hashes(hashes: dict[str, str]) -> str:
    return json.dumps({"version": _VERSION, "users": hashes}, indent=1, ensure_ascii=False, sort_keys=True) + "\n"


def read_hashes(path: Path) -> dict[str, str]:
    try:
        content = json.loads(path.read_bytes())
        if content["version"] != _VERSION:
            raise HubError(f"{path} has format {content['version']!r}, and this gpulab reads format {_VERSION}.")
        if all(re.fullmatch("[0-9a-f]{32}:[0-9a-f]{64}", stored) for stored in content["users"].values()):
            return content["users"]
    except OSError as error:
        raise HubError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise HubError(f"{path} is damaged. Restore it, or delete it and run `gpulab logins` for new passwords.")
