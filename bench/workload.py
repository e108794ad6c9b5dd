"""The nodes, pods and rules that every benchmark uses."""

from extender.sandbox import node, pod

ZONE = "topology.kubernetes.io/zone"
SHAPES = 50  # each has its own requests and limits, and is its own group


def rules(*, starting=5, per_zone=100_000):
    """Each has a weight, so that prioritize has work to do."""
    scoring = [
        {"name": "start", "plugin": "StartupThrottle", "args": {"max": starting}},
        {
            "name": "limits",
            "plugin": "LimitsOvercommit",
            "args": {"ratios": {"cpu": 4, "memory": 2}},
        },
        {
            "name": "zones",
            "plugin": "GroupCap",
            "args": {"max": per_zone, "topologyKey": ZONE, "groupBy": ["app"]},
        },
    ]
    return [rule | {"weight": 1} for rule in scoring]


def node_name(index):
    return f"worker-{index:05}"


def worker(index):
    return node(node_name(index), cpu=32, memory="128Gi", zone=f"zone-{index % 3}")


def replica(name, shape, on=None):
    """A pod as a Deployment makes them: about 4 KiB of JSON once it is stored."""
    app = f"app-{shape:02}"
    manifest = pod(
        name,
        node=on,
        labels={"app": app, "team": f"team-{shape % 7}", "pod-template-hash": f"7c9f{shape:06}"},
        annotations={"prometheus.io/scrape": "true", "prometheus.io/port": "9090"},
        requests={"cpu": f"{100 + 10 * shape}m", "memory": f"{128 + 16 * shape}Mi"},
        limits={"cpu": f"{500 + 40 * shape}m", "memory": f"{256 + 64 * shape}Mi"},
        volumes=[{"name": "config", "configMap": {"name": app}}],
    )
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
    manifest["spec"]["containers"][0] |= {
        "image": f"registry.example.com/{app}:1.2.3",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(8)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "volumeMounts": [{"name": "config", "mountPath": "/etc/config"}],
        "livenessProbe": probe,
        "readinessProbe": probe,
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner | {"uid": f"replicaset-{shape:025}"}]
    return manifest
