"""Kubernetes quantities, parsed exactly."""

import re
import reprlib
from decimal import MAX_EMAX, MIN_EMIN, ROUND_UP, Context, Decimal

from extender._model.bounded import BoundedCache

NANO = 10**9

# The API server stores any exponent and any number of digits. Were such a pod undecodable, it
# would close its node to all.
SATURATED = 10**30

_MAX_BINARY = 2**63 - 1
# More digits than a saturated amount has in billionths, so rounding twice changes nothing.
_CONTEXT = Context(prec=80, rounding=ROUND_UP, Emin=MIN_EMIN, Emax=MAX_EMAX)
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_QUANTITY = re.compile(
    r"(?P<sign>[+-]?)(?P<whole>[0-9]*)(?:\.(?P<fraction>[0-9]*))?"
    r"(?:[eE](?P<exponent>[+-]?[0-9]+)|(?P<suffix>[KMGTPE]i|[numkMGTPE]|))"
)


def parse_quantity(quantity: str | float) -> Decimal:
    """Return the value of a quantity such as "250m" or "1.5Gi", or raise ValueError."""
    if abs(nanos := parse_nanos(str(quantity))) >= SATURATED * NANO:
        raise ValueError(f"the quantity {reprlib.repr(quantity)} is too large")
    return Decimal(nanos) / NANO


def _parse_nanos(quantity: str) -> int:
    """Return a quantity in billionths, rounded away from zero as the API server does."""
    text = quantity.strip()
    match = _QUANTITY.fullmatch(text) if text else None
    if match is None:
        raise ValueError(f"{reprlib.repr(quantity)} is not a quantity such as 250m or 4Gi")
    suffix = match["suffix"] or ""
    # As Decimals, since an int costs the square of its digits to read. Beyond the bound, an
    # exponent gives the same result.
    number, bound = (
        Decimal(f"0{match['whole']}.{match['fraction'] or ''}"),
        Decimal(len(text) + 100),
    )
    exponent = max(-bound, min(bound, Decimal(match["exponent"] or _DECIMAL.get(suffix, 0))))
    value = _CONTEXT.multiply(number, 1 << _BINARY.get(suffix, 0))
    ceiling = Decimal((_MAX_BINARY if suffix in _BINARY else SATURATED) * NANO)
    value = min(_CONTEXT.scaleb(value, int(exponent) + 9), ceiling)
    nanos = int(value.to_integral_value(ROUND_UP))
    return -nanos if match["sign"] == "-" else nanos


parse_nanos = BoundedCache(_parse_nanos, max_bytes=2**19).__getitem__


def to_units(resource: str, nanos: int) -> int:
    """Round up to what kube-scheduler counts in: millicores for cpu, whole units for the rest."""
    return -(-nanos // (NANO // 1000 if resource == "cpu" else NANO))


def format_amount(resource: str, amount: float) -> str:
    """Write an amount for people: 1500 millicores as 1.5, 2**30 bytes as 1Gi."""
    if resource == "cpu":
        return _trim(amount / 1000, 3)
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for suffix, bits in reversed(_BINARY.items()):
            if abs(amount) >= 2**bits:
                return _trim(amount / 2**bits, 2) + suffix
    return _trim(amount, 2)


def _trim(number: float, decimals: int) -> str:
    return f"{number:.{decimals}f}".rstrip("0").rstrip(".")
