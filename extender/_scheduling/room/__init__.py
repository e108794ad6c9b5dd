"""Making room for a waiting pod, by moves, by eviction or by a new node."""
