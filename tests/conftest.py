"""One real control plane serves the whole session, and is wiped after each test that uses it."""

import os
import signal
from contextlib import ExitStack

import pytest

from tests.support.cluster import EXTENDER_RULES, ROOM_RULES, wipe
from tests.support.proxy import Proxy
from tests.support.replicas import REPLICA_RULES
from tests.support.sandbox import Sandbox

LOG_TAIL = 60

# A shell's background job ignores SIGINT, and so would the commands that some tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def plain_environment(monkeypatch, tmp_path):
    """No proxy, kubeconfig or service account of the caller's."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("KUBE", "POD_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(scope="session")
def control_plane():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def extender_token(control_plane):
    """The token of a user who may do what the extender needs, and no more."""
    return control_plane.create_user("extender", EXTENDER_RULES)


@pytest.fixture
def sandbox(control_plane):
    """An empty cluster. The processes that a test starts end with it."""
    older = len(control_plane.processes)
    yield control_plane
    for process in control_plane.processes[older:]:
        process.kill()
        # pytest shows this only if the test failed.
        print(f"--- {process.name}", *process.log.splitlines()[-LOG_TAIL:], sep="\n")
    wipe(control_plane.api)


@pytest.fixture
def api(sandbox):
    return sandbox.api


@pytest.fixture
def proxy(sandbox):
    with Proxy(sandbox) as proxy:
        yield proxy


@pytest.fixture
def serve(sandbox, proxy, extender_token):
    """Starts an extender that has the least privilege, and sees the cluster through `proxy`."""

    def start(*flags, **options):
        options.setdefault("kubeconfig", proxy.kubeconfig(extender_token))
        return sandbox.start_extender(*flags, **options)

    return start


@pytest.fixture(scope="session")
def replica_token(control_plane):
    return control_plane.create_user("replica", REPLICA_RULES)


@pytest.fixture
def replica(sandbox, replica_token):
    """Like `serve`, but it may use the plan and the Lease, and each has a `proxy` of its own."""
    with ExitStack() as stack:

        def start(*flags, **options):
            proxy = stack.enter_context(Proxy(sandbox))
            kubeconfig = proxy.kubeconfig(replica_token)
            extender = sandbox.start_extender(*flags, kubeconfig=kubeconfig, **options)
            extender.proxy = proxy
            return extender

        yield start


@pytest.fixture(scope="session")
def room_token(control_plane):
    return control_plane.create_user("room-maker", [*ROOM_RULES, *REPLICA_RULES])


@pytest.fixture
def enforce(sandbox, proxy, room_token):
    """Starts an extender that may hold places and make room, and its kube-scheduler."""

    def start(*rules, flags=(), **options):
        extender = sandbox.start_extender(
            *flags, policy=rules, kubeconfig=proxy.kubeconfig(room_token)
        )
        extender.scheduler = sandbox.start_scheduler(extender, **options)
        return extender

    return start
