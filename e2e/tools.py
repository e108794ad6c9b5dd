"""kubectl and helm, pointed at the cluster that run.sh made and at no other."""

import functools
import json
import os
import secrets
import subprocess
from pathlib import Path

from extender.sandbox import wait_until

ROOT = Path(__file__).parent.parent
ARTIFACTS = ROOT / "artifacts/e2e"

# Generous, because all three nodes share one machine.
wait = functools.partial(wait_until, timeout=240, interval=0.5)


class CommandError(Exception):
    pass


def run(*command, stdin=None):
    environment = {**os.environ, "KUBECONFIG": os.environ["E2E_KUBECONFIG"]}
    command = [str(word) for word in command]
    result = subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise CommandError(f"{' '.join(command)}\n{result.stdout}{result.stderr}")
    return result.stdout


kubectl = functools.partial(run, "kubectl")
helm = functools.partial(run, "helm")


def on_node(node, *command, stdin=None):
    """A kind node is a container of the same name."""
    return run("docker", "exec", "--interactive", node, *command, stdin=stdin or "")


def get(*args):
    return json.loads(kubectl("get", *args, "--output=json"))


def create(*objects):
    listed = {"apiVersion": "v1", "kind": "List", "items": objects}
    kubectl("create", "--filename=-", stdin=json.dumps(listed))


def new_namespace(prefix):
    name = f"{prefix}-{secrets.token_hex(3)}"
    kubectl("create", "namespace", name)
    wait(lambda: kubectl("get", "serviceaccounts", "-n", name), "the default service account")
    return name


def condition(pod, kind):
    return next((c for c in pod["status"].get("conditions", []) if c["type"] == kind), {})


def is_ready(pod):
    return condition(pod, "Ready").get("status") == "True"
