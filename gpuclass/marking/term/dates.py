"""When work came in, and the time zone in which the course's dates are read."""

import io
import os
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from gpusim.errors import UserError

EMPTY_ZONE_FILE = b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 1, 1) + bytes(7)


def zone_named(name: str) -> ZoneInfo:
    """Europe/Paris; or a rule such as PST8, as the variable TZ may hold. Raises ValueError for anything else."""
    with suppress(LookupError, OSError, ValueError):
        return ZoneInfo(name)
    # zoneinfo reads such a rule only as the last line of a zone's file.
    return ZoneInfo.from_file(io.BytesIO(2 * EMPTY_ZONE_FILE + f"\n{name}\n".encode()), key=name)


def _names_of_this_zone() -> Iterator[str]:
    given = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    yield os.path.realpath(given).rpartition("zoneinfo/")[2] if given.startswith("/") else given or "UTC"
    with suppress(OSError, IndexError):  # a container may have been given a copy of the file, with no name
        yield Path(given).read_bytes().splitlines()[-1].decode(errors="replace")


def this_machines_zone() -> ZoneInfo:
    time.tzset()
    for name in _names_of_this_zone():
        with suppress(ValueError):
            zone, now = zone_named(name), datetime.now().astimezone()
            # With no zone files, as in some containers, only Python knows the zone that TZ names.
            if name == os.environ.get("TZ") or now.astimezone(zone).utcoffset() == now.utcoffset():
                return zone
    return ZoneInfo("UTC")


def moment(value: Any, zone: ZoneInfo) -> float:
    """In seconds since 1970. A day alone means its end, and a time with no offset is in `zone`."""
    try:
        text = str(value).strip()
        date = datetime.fromisoformat(text if ":" in text else f"{text} 23:59:59.999999")
        return date.replace(tzinfo=date.tzinfo or zone).timestamp()
    except ValueError:
        raise UserError(f"{value!r} is not a date. Write it as 2027-01-15, or as 2027-01-15 17:00:00.") from None


def shown(date: float, zone: ZoneInfo) -> str:
    return f"{datetime.fromtimestamp(date, zone):%Y-%m-%d %H:%M}"


@dataclass(frozen=True)
class Arrival:
    """What is known of when some work came in. The earliest of its dates counts."""

    seen: float | None = None  # by gpulab, if it first came with no other date
    handed_in: str | None = None  # as the instructor wrote it, so that it moves with the deadlines if the zone does
    by_files: bool = False  # whether its files' own dates count


@dataclass(frozen=True)
class Calendar:
    zone: ZoneInfo
    trusts_files: bool = False

    def _counts_files(self, arrival: Arrival) -> bool:
        return arrival.by_files or (self.trusts_files and not arrival.handed_in)

    def date(self, arrival: Arrival, file_date: float | None) -> float | None:
        handed_in = moment(arrival.handed_in, self.zone) if arrival.handed_in else None
        dates = arrival.seen, handed_in, file_date if self._counts_files(arrival) else None
        return min((date for date in dates if date is not None), default=None)

    def is_undated(self, arrival: Arrival, deadline: float | None) -> bool:
        """Whether it was first seen after its deadline, and nothing says when it came."""
        is_dated = arrival.handed_in or self._counts_files(arrival)
        return bool(not is_dated and deadline and arrival.seen and arrival.seen > deadline)

    def arrival(self, known: Arrival | None, handed_in: str | None, now: float) -> Arrival:
        """Of work that is in a run's folder. It is `known` if an earlier run has seen it."""
        if known is None and handed_in:
            return Arrival(handed_in=handed_in)
        if known is None:
            return Arrival(by_files=True) if self.trusts_files else Arrival(seen=now)
        given = filter(None, (known.handed_in, handed_in))
        earliest = min(given, key=lambda text: moment(text, self.zone), default=None)
        return Arrival(known.seen, earliest, self._counts_files(known))
