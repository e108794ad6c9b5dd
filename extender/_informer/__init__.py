"""Shared informers: list, watch, and deliver to handlers."""
