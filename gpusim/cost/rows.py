"""The cards that estimates can be made for: the rows that gpulab brings, and those that `gpulab calibrate` wrote."""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from ..errors import UserError
from .cards import Card

VERSION = 1
LENDER = "h100.json"  # lends a data sheet what only a measurement can give
LENDERS_SHEET = {"memory_gb_per_s": 3352, "bus_gb_per_s": 63}
PAGEABLE = ("to_device_gb_per_s", "to_host_gb_per_s")


def cards_folder() -> Path:
    """The rows that come with gpusim, and the microbenchmarks that measure them."""
    return Path(__file__).parents[1] / "cards"


def own_cards_folder() -> Path:
    return user_data_path("gpulab") / "cards"


def plain_name(name: str) -> str:
    """Without what people type in different ways: "NVIDIA GeForce RTX-4090" is 4090."""
    return re.sub(r"nvidia|geforce|tesla|[gr]tx|[\W_]", "", name.lower())


def card_named(name: str) -> Card:
    """A row of the user's own comes before one of gpulab's."""
    if not isinstance(name, str):
        raise TypeError(f'card= takes a name, such as "H100", not {type(name).__name__}.')
    paths = [path for folder in (own_cards_folder(), cards_folder()) for path in sorted(folder.glob("*.json"))]
    for path in paths:  # first, so that a damaged row is in the way of its own card alone
        if plain_name(path.stem) == plain_name(name):
            return _load(path)
    cards = list(map(_load, paths))
    for card in cards:
        if plain_name(name) in (plain_name(card.name), plain_name(card.device)):
            return card
    raise ValueError(
        f"There is no card {name!r}. Choose from {', '.join(sorted({card.name for card in cards}))}. "
        "On a machine with another GPU, `gpulab calibrate` adds that one."
    )


def save_card(card: Card, path: Path) -> None:
    path.write_text(json.dumps({"version": VERSION, **asdict(card)}, indent=1) + "\n", encoding="utf-8")


def _load(path: Path) -> Card:
    try:
        row = json.loads(path.read_bytes())
        if (version := row.pop("version")) != VERSION:
            raise ValueError(f"its format is version {version!r}, and this gpulab reads {VERSION}")
        row["capability"] = tuple(row["capability"])
        card = _from_data_sheet(row) if "memory_gb_per_s" in row else Card(**row)
        for name, value in asdict(card).items():
            may_be_0 = name == "tensor_flops" and value == 0
            if Card.__annotations__[name] in (int, float) and not (may_be_0 or 0 < float(value) == value < 1e15):
                raise ValueError(f"{name} must be a number above 0")
        return card
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"Cannot read {path} as a card's row: {cause}. Delete it, or calibrate again.") from None


def _from_data_sheet(sheet: dict[str, Any]) -> Card:
    """It is taken to need as many cycles as the lender, and to reach the same share of its data sheet's rates."""
    lender = _load(cards_folder() / LENDER)
    memory, bus = (sheet.pop(name) / rate for name, rate in LENDERS_SHEET.items())
    rates = {name: getattr(lender, name) * memory for name in ("read_gb_per_s", "copy_gb_per_s", "visits_per_ns")}
    rates |= {name: min(getattr(lender, name), lender.pinned_gb_per_s * bus) for name in PAGEABLE}
    return replace(lender, is_measured=False, pinned_gb_per_s=lender.pinned_gb_per_s * bus, **rates, **sheet)
