"""A pytest plugin, for tests with the real kube-scheduler. It needs the extra `sandbox`.

pytest_plugins = ["extender.testing.fixtures"]

def test_rule(sandbox):
    sandbox.start_scheduler(sandbox.start_extender("--plugin", "rule.py", policy=POLICY))
"""

from collections.abc import Iterator

import pytest

from extender.sandbox import Extender, Sandbox

_LOG_TAIL = 60


@pytest.fixture
def sandbox() -> Iterator[Sandbox]:
    """A new, empty control plane. Whatever the test starts on it ends with the test."""
    with Sandbox() as sandbox:
        yield sandbox
        for process in sandbox.processes:
            if isinstance(process, Extender):  # pytest shows this only if the test failed
                print("--- extender", *process.log.splitlines()[-_LOG_TAIL:], sep="\n")
