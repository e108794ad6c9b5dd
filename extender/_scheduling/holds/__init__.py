"""Keeps room for pods that are not bound yet."""
