"""Ports for the sandbox's servers."""

import random

from extender.sandbox._process import free_port


def test_a_port_whose_server_has_yet_to_listen_is_not_given_out_again(monkeypatch):
    taken, draw = free_port(), random.SystemRandom().randrange
    draws = [taken]
    monkeypatch.setattr(
        random.SystemRandom, "randrange", lambda _, *ends: draws.pop() if draws else draw(*ends)
    )

    assert free_port() != taken
    assert not draws
