"""Takes a snapshot of a running cluster. It only lists, and never Secrets."""

import json
from collections.abc import Iterable
from pathlib import Path

from extender._kube.client import KubeClient, connect
from extender._kube.credentials import CredentialsError
from extender._kube.errors import ApiError
from extender._kube.resource import Resource
from extender._manifests import Manifest
from extender._simulation import kinds
from extender._simulation.errors import SimulationError
from extender._simulation.plugin_data import SECRETS
from extender._simulation.snapshot import Snapshot, trim

_PAGE = 500
_ESSENTIAL = (kinds.NODE.resource, kinds.POD.resource)
_WEBHOOKS = Resource("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations")  # noted


async def read_live(kubeconfig: Path | None, also: Iterable[Resource]) -> Snapshot:
    snapshot = Snapshot()
    resources = {kind.resource for kind in (*kinds.COPIED, kinds.QUOTA)}
    resources = {*resources, _WEBHOOKS, *also} - {SECRETS}
    try:
        async with connect(kubeconfig) as client:
            for resource in sorted(resources, key=lambda each: (each not in _ESSENTIAL, str(each))):
                try:
                    await _list(client, resource, snapshot)
                except ApiError as error:
                    if resource in _ESSENTIAL or error.status not in (403, 404):
                        problem = " ".join(str(error).split())
                        raise SimulationError(f"{client.host}: {problem}") from error
                    if error.status == 403:
                        effect = "left out, so they constrain no pod"
                        snapshot.notes.add("Resources you may not list", effect, str(resource))
            if not snapshot.objects[kinds.NODE]:
                raise SimulationError(f"{client.host}: the cluster has no nodes")
    except CredentialsError as error:
        raise SimulationError(str(error)) from error
    return snapshot


async def _list(client: KubeClient, resource: Resource, snapshot: Snapshot) -> None:
    token = ""
    while True:
        body = await client.list(resource, "", {"limit": _PAGE, "continue": token})
        try:
            page: Manifest = json.loads(body, object_hook=trim)
            typed = {"apiVersion": resource.api_version, "kind": page["kind"].removesuffix("List")}
        except (ValueError, KeyError) as error:
            raise ApiError(f"cannot list {resource}: the answer is not a list") from error
        for item in page.get("items") or ():
            snapshot.add(typed | item, client.host)
        if not (token := page.get("metadata", {}).get("continue", "")):
            return
