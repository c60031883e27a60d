"""Draws the lessons' diagrams again: `python docs/figures`."""

import shared_memory
import splitting
import tiles
import timelines

for module in (shared_memory, splitting, tiles, timelines):
    module.draw()
