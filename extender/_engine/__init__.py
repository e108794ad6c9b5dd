"""The policy's verdicts on pods and nodes. Nothing here awaits or does I/O."""
