"""What a kernel may do, in itself or in the functions that it calls. The PTX is only searched, which is quick."""

import re

FUNCTION = re.compile(r"(?m)^(?:\.\w+\s+)?\.(?:entry|func)\s*(?:\([^)]*\))?\s*([\w$]+)")
CALL = re.compile(r"\bcall(?:\.uni)?\s+(?:\([^)]*\)\s*,\s*)?([%\w$]+)")
WAIT = "griddepcontrol.wait"
GRID = "%envreg2"  # where a cooperative launch puts the address of its grid's barrier


def waits_for_earlier_launch(ptx: str, entry: str) -> bool:
    """Then it may be launched before that one has ended."""
    return WAIT in ptx and any(WAIT in text for text in _reached(ptx, entry).values())


def waits_for_its_grid(ptx: str, entry: str) -> bool:
    """Then it needs a cooperative launch."""
    return GRID in ptx and any(GRID in text for text in _reached(ptx, entry).values())


def may_print(ptx: str, entry: str) -> bool:
    # A call through a register may lead to any function.
    return "vprintf" in ptx and any(name == "vprintf" or name.startswith("%") for name in _reached(ptx, entry))


def _reached(ptx: str, entry: str) -> dict[str, str]:
    """The text of the kernel, and of each function that it calls, directly or not."""
    _, *parts = FUNCTION.split(re.sub(r"//.*", "", ptx))
    texts = dict(zip(parts[::2], parts[1::2], strict=True))  # a definition comes after its prototype, and replaces it
    reached, pending = {}, [entry]
    for name in pending:
        if name not in reached:
            reached[name] = texts.get(name, "")
            pending += CALL.findall(reached[name])
    return reached
