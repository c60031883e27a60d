"""The exercises and their checker. Internal to gpulab, but for `check`, `hint` and the exercises' names."""

from .checker import EXERCISES, check, hint, statuses

__all__ = ["EXERCISES", "check", "hint", "statuses"]
