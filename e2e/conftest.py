import os

import pytest

from e2e.release import Release, forbidden_requests
from e2e.tools import ARTIFACTS, ROOT, kubectl, new_namespace
from e2e.workloads import Workloads


def pytest_collection_modifyitems():
    if "E2E_KUBECONFIG" not in os.environ:
        raise pytest.UsageError("these tests need a cluster of their own: run `make e2e`")


@pytest.fixture(scope="session")
def image():
    """The repository and the tag."""
    return os.environ["E2E_IMAGE"].split(":")


@pytest.fixture(scope="module")
def installation(image):
    release = Release(new_namespace("scheduler"))
    kubectl("label", "ns", release.namespace, "pod-security.kubernetes.io/enforce=restricted")
    release.install(
        f"--set=image.repository={image[0]},image.tag={image[1]}",
        f"--values={ROOT}/e2e/values.yaml",
        f"--set-file=policy={ROOT}/e2e/policy.yaml",
        f"--set-file=plugins.scratch={ROOT}/examples/plugins/scratch.py",
        f"--set-file=plugins.latch={ROOT}/e2e/plugins/latch.py",
    )
    yield release
    release.uninstall()
    kubectl("delete", "namespace", release.namespace, "--wait=false")


@pytest.fixture
def release(installation, request):
    """The chart, ready. Afterwards its logs are saved, and must show no request as forbidden."""
    try:
        installation.wait_ready()
        yield installation
    finally:
        logs = "".join(replica.all_logs() for replica in installation.replicas())
        (ARTIFACTS / f"{request.node.name}.log").write_text(logs)
    assert forbidden_requests(logs) == []


@pytest.fixture
def workloads():
    namespace = new_namespace("shop")
    yield Workloads(namespace)
    kubectl("delete", "namespace", namespace, "--wait=false")
