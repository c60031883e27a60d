"""Draws the lessons' diagrams again: `python docs/figures`."""

import shared_memory
import tiles
import timelines

for module in (shared_memory, tiles, timelines):
    module.draw()
