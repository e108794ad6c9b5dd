"""Judges thousands of nodes at once. Slot numbers and numpy do not leave the engine."""
