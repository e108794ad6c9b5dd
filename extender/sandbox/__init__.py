"""A throwaway Kubernetes control plane on loopback, for demos and tests.

    with Sandbox() as sandbox:
        sandbox.api.create(node("worker-1"))
        sandbox.start_scheduler(sandbox.start_extender())
        sandbox.api.create(pod("web-0"))
        wait_until(lambda: sandbox.api.node_of("web-0"))

etcd, kube-apiserver and kube-scheduler are the real ones. There is no kubelet: nodes are only
objects, and a pod becomes Ready or finishes when the caller says so.
"""

import importlib.util

if importlib.util.find_spec("urllib3") is None:  # the rest of the extra is needed only to start one
    raise ImportError(
        "the sandbox needs urllib3: install kube-extender again with the extra 'sandbox',"
        " as in pip install '.[sandbox]'"
    )

from extender._manifests import node, pod
from extender.sandbox._api import Api, ApiError
from extender.sandbox._errors import SandboxError
from extender.sandbox._extender import Extender
from extender.sandbox._pki import Certificate
from extender.sandbox._process import Process, Server
from extender.sandbox._sandbox import Sandbox
from extender.sandbox._wait import wait_until

__all__ = [
    "Api",
    "ApiError",
    "Certificate",
    "Extender",
    "Process",
    "Sandbox",
    "SandboxError",
    "Server",
    "node",
    "pod",
    "wait_until",
]
