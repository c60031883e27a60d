"""The card that the simulated device takes after. Its constants stand here alone.

benchmarks/describe_card.py saved the answers to device queries on a real one, and left out those of 0.
"""

import json
from pathlib import Path
from typing import Any

CARD_NAME = "H100"
LACKING = ("clusterlaunch",)  # so that a program that asks first can do without

_saved = json.loads(Path(__file__).with_name("h100_queries.json").read_bytes())
PROPERTIES: dict[str, Any] = {name: v for name, v in _saved["properties"].items() if name.lower() not in LACKING}
ATTRIBUTES: dict[str, int] = {name: v for name, v in _saved["attributes"].items() if name.lower() not in LACKING}
# Those that only the driver's API names, by number: virtual memory, and its compression.
DRIVER_ATTRIBUTES = {102: 1, 107: 1}
PROPERTIES["name"] += " (simulated)"

CAPABILITY: tuple[int, int] = PROPERTIES["major"], PROPERTIES.get("minor", 0)
SMS: int = PROPERTIES["multiProcessorCount"]
BLOCKS_PER_SM: int = PROPERTIES["maxBlocksPerMultiProcessor"]
THREADS_PER_SM: int = PROPERTIES["maxThreadsPerMultiProcessor"]
SHARED_BYTES_PER_SM: int = PROPERTIES["sharedMemPerMultiprocessor"]
SHARED_BYTES_OPT_IN: int = PROPERTIES["sharedMemPerBlockOptin"]  # what a kernel can ask for. No card gives more
RESERVED_SHARED_BYTES: int = PROPERTIES["reservedSharedMemPerBlock"]
CARVEOUTS = [1024 * kib for kib in (8, 16, 32, 64, 100, 132, 164, 196)] + [SHARED_BYTES_PER_SM]  # an SM's choices
