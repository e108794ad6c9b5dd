class SandboxError(Exception):
    """The sandbox cannot start, or one of its processes failed. The message says what to do."""
