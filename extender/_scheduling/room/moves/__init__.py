"""Moves: nobody is evicted until a place is held for the pod that will replace it."""
