"""Pods, nodes and quantities: slim, read-only and free of I/O."""
