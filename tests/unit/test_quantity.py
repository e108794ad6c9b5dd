from decimal import Decimal

import pytest

from extender import format_amount, parse_quantity
from extender._model.duration import parse_duration
from extender._model.resources import amounts


@pytest.mark.parametrize(
    ("quantity", "units", "millis"),
    [
        ("100m", 1, 100),
        (".5", 1, 500),
        ("0.1m", 1, 1),
        ("5n", 1, 1),
        ("1500u", 1, 2),
        ("1.0005", 2, 1001),
        ("+1", 1, 1000),
        ("1.", 1, 1000),
        ("001", 1, 1000),
        ("1k", 1000, 10**6),
        ("1e3", 1000, 10**6),
        ("1E3", 1000, 10**6),
        ("1E-3", 1, 1),
        ("1Ki", 1024, 1_024_000),
        ("1.1Ki", 1127, 1_126_400),
        ("0.1Gi", 107_374_183, 107_374_182_400),
        ("128974848000m", 128_974_848, 128_974_848_000),
        ("1.G", 10**9, 10**12),
        ("1E", 10**18, 10**21),
        ("12E", 12 * 10**18, 12 * 10**21),
        ("1Ei", 2**60, 2**60 * 1000),
        ("9Ei", 2**63 - 1, (2**63 - 1) * 1000),
        ("Mi", 0, 0),
        ("+", 0, 0),
        (".", 0, 0),
        (" 2 ", 2, 2000),
        (2, 2, 2000),
        (0.25, 1, 250),
        (None, 0, 0),
        ("1e-999999999999", 1, 1),
        ("0e999999999999", 0, 0),
    ],
)
def test_quantities_round_up_as_kube_scheduler_rounds_them(quantity, units, millis):
    assert amounts({"memory": quantity, "cpu": quantity}) == {"memory": units, "cpu": millis}


@pytest.mark.parametrize(
    "quantity",
    ["", "1K", "1mi", "1MB", "1 Gi", "1e", "1e3m", "1e1.5", "1_000", "NaN", "٣", "9" * 5000 + "x"],
)
def test_malformed_quantities_are_refused(quantity):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(quantity)


@pytest.mark.parametrize(
    "quantity", ["1e30", "1e999999999999", "9" * 130, "9" * 10**6, "1e" + "9" * 10**6], ids=len
)
def test_an_absurd_quantity_is_refused_in_arguments_but_saturates_in_a_pod(quantity):
    assert amounts({"memory": quantity}) == {"memory": 10**30}
    with pytest.raises(ValueError, match="too large"):
        parse_quantity(quantity)


def test_a_quantity_of_any_length_keeps_its_value():
    zeros = "0" * 10**5
    texts = [
        f"{zeros}2",
        f"2{zeros}e-100000",
        f"1.{zeros}1",
        f"2e{zeros}",
        "1e-999999999",
        "0e999999999",
    ]
    assert [amounts({"memory": text})["memory"] for text in texts] == [2, 2, 2, 2, 1, 0]


def test_the_exported_parser_is_exact():
    assert parse_quantity("-1.5") == Decimal("-1.5")
    assert parse_quantity("0.1Gi") == Decimal("107374182.4")
    assert parse_quantity("9223372036854775806999999999n") == Decimal(
        "9223372036854775806.999999999"
    )


def test_amounts_are_written_for_people():
    assert [format_amount("cpu", n) for n in (0, 250, 10_000)] == ["0", "0.25", "10"]
    assert [format_amount("memory", n) for n in (100, 3 * 2**29)] == ["100", "1.5Gi"]
    assert format_amount("example.com/gpu", 2048) == "2048"


def test_durations_are_written_as_in_go():
    assert [parse_duration(text) for text in ("250ms", "1.5s", "1h30m")] == [0.25, 1.5, 5400]


@pytest.mark.parametrize("text", ["", "5", "5 m", "-1s", "1d", "m"])
def test_malformed_durations_are_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)
