"""Turns an accepted placement into a Binding, in one process at a time."""
