"""Structured logs, in klog's key=value style or as JSON. Values are always quoted and escaped."""

import json
import logging
import sys
from collections.abc import Hashable
from datetime import UTC, datetime
from typing import Any

import structlog
from cachetools import TTLCache
from structlog.typing import EventDict, FilteringBoundLogger, Processor

Logger = FilteringBoundLogger

log: Logger = structlog.get_logger()
SILENT: Logger = structlog.make_filtering_bound_logger(logging.CRITICAL)(None, [], {})  # type: ignore[call-arg]


def configure(log_format: str = "text", *, verbose: bool = False) -> None:
    renderers: dict[str, list[Processor]] = {
        "text": [_render_klog],
        "json": [
            structlog.processors.TimeStamper(fmt="iso", key="ts"),
            structlog.processors.add_log_level,
            structlog.processors.EventRenamer("msg"),
            structlog.processors.JSONRenderer(),
        ],
    }
    structlog.configure(
        processors=[_drop_absent, structlog.processors.format_exc_info, *renderers[log_format]],
        wrapper_class=structlog.make_filtering_bound_logger("debug" if verbose else "info"),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_LibraryHandler()], level=logging.WARNING, force=True)


def describe(error: BaseException) -> str:
    """One line for an exception, many of which have no message of their own."""
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


class LogThrottle:
    """Folds repeats: a subject is reported when its news changes, else once in an interval."""

    def __init__(self, interval: float) -> None:
        # Only hashes are kept, as subjects and news can be users' text of any size.
        self._last: TTLCache[int, int] = TTLCache(20_000, ttl=interval)

    def should_log(self, subject: Hashable, news: Hashable = None) -> bool:
        if self._last.get(key := hash(subject)) == hash(news):
            return False
        self._last[key] = hash(news)
        return True


class _LibraryHandler(logging.Handler):
    """Gives the libraries' lines our format, without the tracebacks that bad clients provoke."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        log.warning(record.getMessage(), logger=record.name, err=describe(error) if error else None)


def _drop_absent(_logger: Any, _level: str, event: EventDict) -> EventDict:
    return {key: value for key, value in event.items() if value is not None}


_quote = json.JSONEncoder(separators=(",", ":"), default=str).encode


def _render_klog(_logger: Any, level: str, event: EventDict) -> str:
    head = f"{level[0].upper()}{datetime.now(UTC):%m%d %H:%M:%S.%f} {_quote(event.pop('event'))}"
    return " ".join([head, *[f"{key}={_quote(value)}" for key, value in event.items()]])
