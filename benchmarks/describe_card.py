"""Saves what this GPU answers to device queries, for `gpulab run`: python -m benchmarks.describe_card FILE"""

import json
import re
import sys
from pathlib import Path

from cuda.bindings import runtime

OF_THIS_MACHINE = re.compile(r"uuid|luid|pci|gpupci|hostnuma|devicenuma|reserved$", re.IGNORECASE)


def described():
    _, card = runtime.cudaGetDeviceProperties(0)
    properties = {name: getattr(card, name) for name in dir(card) if not name.startswith(("_", "getPtr"))}
    properties["name"] = card.name.decode()
    answers = {attribute.name: runtime.cudaDeviceGetAttribute(attribute, 0) for attribute in runtime.cudaDeviceAttr}
    attributes = {name.removeprefix("cudaDevAttr"): value for name, (error, value) in answers.items() if not error}
    return {
        kind: {name: value for name, value in found.items() if value and not OF_THIS_MACHINE.match(name)}
        for kind, found in (("properties", properties), ("attributes", attributes))
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps({"version": 1, **described()}) + "\n", encoding="utf-8")
