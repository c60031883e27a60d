"""The answers to device queries. benchmarks/describe_card.py saved them on a real card, and left out those of 0."""

import json
from pathlib import Path
from typing import Any

CARD_NAME = "H100"
LACKING = ("cooperativelaunch", "clusterlaunch")  # so that a program that asks first can do without

_saved = json.loads(Path(__file__).with_name("h100.json").read_bytes())
PROPERTIES: dict[str, Any] = {name: v for name, v in _saved["properties"].items() if name.lower() not in LACKING}
ATTRIBUTES: dict[str, int] = {name: v for name, v in _saved["attributes"].items() if name.lower() not in LACKING}
PROPERTIES["name"] += " (simulated)"
