"""Keeps users' text from being taken for anything else."""


def printable(text: str) -> str:
    """Write line breaks and terminal controls as escapes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
