"""Manifests of workloads and storage, and files of them, for `extender simulate`."""

import json
import os
import subprocess

import yaml

from extender.sandbox import pod
from tests.support.commands import command, environment

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"


def workload(kind, name, replicas=1, *, labels=None, claim_class=None, **options):
    """Other keywords are those of `pod`."""
    labels = {"app": name, **(labels or {})}
    template = {"metadata": {"labels": labels}, "spec": pod(name, **options)["spec"]}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template, "replicas": replicas}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        spec = {"template": template, "parallelism": replicas, "completions": replicas + 5}
    elif kind == "ReplicationController":
        spec["selector"] = {"app": name}
    elif kind == "DaemonSet":
        del spec["replicas"]
    elif kind == "StatefulSet":
        spec |= {"serviceName": name, "podManagementPolicy": "Parallel"}
        if claim_class:
            spec["volumeClaimTemplates"] = [claim("data", claim_class)]
    api_version = {"Job": "batch/v1", "ReplicationController": "v1"}.get(kind, "apps/v1")
    return manifest(api_version, kind, name, spec=spec)


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def storage_class(name, provisioner="kubernetes.io/no-provisioner", mode="WaitForFirstConsumer"):
    fields = {"provisioner": provisioner, "volumeBindingMode": mode}
    return manifest("storage.k8s.io/v1", "StorageClass", name, **fields)


def claim(name, class_name, **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return manifest(
        "v1", "PersistentVolumeClaim", name, spec=spec | {"storageClassName": class_name}
    )


def local_volume(name, class_name, node):
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": class_name,
        "local": {"path": "/mnt/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return manifest("v1", "PersistentVolume", name, spec=spec)


def running(name, node, owner=None, **options):
    """A Ready pod as a dump shows it. `owner` is a kind and a name."""
    result = pod(name, node=node, **options)
    if owner:
        reference = {"apiVersion": "apps/v1", "kind": owner[0], "name": owner[1], "uid": owner[1]}
        result["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    ready = {"type": "Ready", "status": "True"}
    return result | {"status": {"phase": "Running", "conditions": [ready]}}


def save(path, manifests):
    path.write_text(yaml.safe_dump_all(manifests))
    return path


def save_policy(path, rules):
    policy = {"apiVersion": "kube-extender/v1", "kind": "SchedulingPolicy", "rules": rules}
    return save(path, [policy])


def sandbox_settings():
    """So that a simulation runs on the Kubernetes that the other tests use."""
    names = "EXTENDER_KUBERNETES_VERSION", "KUBEBUILDER_ASSETS"
    return {name: os.environ[name] for name in names if name in os.environ}


def run_simulate(*arguments):
    return subprocess.run(
        command("simulate", *arguments),
        env=environment(**sandbox_settings()),
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )


def answer_of(*arguments):
    result = run_simulate(*arguments, "-o", "json")
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return json.loads(result.stdout)


def counts(answer):
    """Each workload's placed, pending and evicted pods."""
    return {w["name"]: (w["placed"], w["pending"], w["evicted"]) for w in answer["workloads"]}
