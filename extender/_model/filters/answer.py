"""What a filter can say about a node."""

from enum import Enum
from typing import NamedTuple


class Answer(Enum):
    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


class Objection(NamedTuple):
    answer: Answer
    text: str  # constant


def no(text: str) -> Objection:
    return Objection(Answer.NO, text)


def unknown(text: str) -> Objection:
    return Objection(Answer.UNKNOWN, text)
