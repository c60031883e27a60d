"""Launches of many kinds, with their times on real cards, to hold estimates to."""
