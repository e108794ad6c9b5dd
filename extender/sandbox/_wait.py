import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(
    condition: Callable[[], T | None],
    what: str = "",
    *,
    timeout: float = 30,
    interval: float = 0.05,
) -> T:
    """Return the first true value of `condition`, or raise TimeoutError."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g}s for {what or 'a condition'}")
        time.sleep(interval)
    return result
