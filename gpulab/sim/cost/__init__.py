"""The cost model: from a sample of a launch and its machine code to a time on a named card."""

from .cards import Card, room_for
from .launch import LaunchEstimate, Setting, estimate_launch
from .machine_code import NotForThisCard, assemble
from .steps import Step, copy_step, device_copy_step, fill_step, product_step

__all__ = [
    "Card",
    "LaunchEstimate",
    "NotForThisCard",
    "Setting",
    "Step",
    "assemble",
    "copy_step",
    "device_copy_step",
    "estimate_launch",
    "fill_step",
    "product_step",
    "room_for",
]
