"""Admission webhooks that never answer, which the real API server calls."""

import secrets
import socket
from contextlib import contextmanager

from extender.sandbox import ApiError, wait_until

KIND = "ValidatingWebhookConfiguration"
BINDINGS = {"apiGroups": [""], "resources": ["pods/binding"], "operations": ["CREATE"]}
POD_UPDATES = {"apiGroups": [""], "resources": ["pods"], "operations": ["UPDATE"]}
LEASE_UPDATES = {
    "apiGroups": ["coordination.k8s.io"],
    "resources": ["leases"],
    "operations": ["UPDATE"],
}
_CANARIES = {"apiGroups": [""], "resources": ["configmaps"], "operations": ["CREATE"]}


@contextmanager
def silent_server():
    """The URL of a socket that listens, and no more."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as server:
        yield f"https://127.0.0.1:{server.getsockname()[1]}"


def webhook(url, rule, *, seconds, on_failure="Ignore", **fields):
    """It applies in the namespace `default`. `fields` are further ones of a webhook."""
    return {
        "name": f"{secrets.token_hex(4)}.example.com",
        "clientConfig": {"url": url},
        "rules": [{"apiVersions": ["v1"], **rule}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        "timeoutSeconds": seconds,
        "failurePolicy": on_failure,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        **fields,
    }


@contextmanager
def hanging_webhook(api, rule, **options):
    """It is in force from the start of the block to its end."""
    name = f"hanging-{secrets.token_hex(4)}"
    labels = {"canary": name}

    def in_force():
        canary = {"metadata": {"name": name, "labels": labels}}
        try:
            api.request("POST", "/api/v1/namespaces/default/configmaps?dryRun=All", canary)
        except ApiError as error:
            return "failed calling webhook" in str(error)
        return False

    with silent_server() as url:
        only = {"matchLabels": labels}
        canary = webhook(url, _CANARIES, seconds=1, on_failure="Fail", objectSelector=only)
        webhooks = [webhook(url, rule, **options), canary]
        api.create({"kind": KIND, "metadata": {"name": name}, "webhooks": webhooks})
        try:
            wait_until(in_force, "the webhook to be called")
            yield
        finally:
            api.delete(KIND, name)
            wait_until(lambda: not in_force(), "the webhook to be gone")
