"""Draws the lessons' diagrams again: `python docs/figures`."""

import attention
import convolution
import scans
import shared_memory
import splitting
import tiles
import timelines

for module in (attention, convolution, scans, shared_memory, splitting, tiles, timelines):
    module.draw()
