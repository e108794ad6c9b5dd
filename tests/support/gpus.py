"""Pods that ask for GPUs, and what they were given."""

from extender.sandbox import pod

LEDGER = "hami.io/vgpu-devices-allocated"
REGISTER = "hami.io/node-nvidia-register"
LOCK = "hami.io/mutex.lock"


def limits(gpu=1, **amounts):
    """`mem`, `percent` and `cores` are short for HAMi's resources."""
    names = {"mem": "gpumem", "percent": "gpumem-percentage", "cores": "gpucores"}
    return {"nvidia.com/gpu": gpu} | {f"nvidia.com/{names[k]}": v for k, v in amounts.items()}


def container(name, gpu=1, *, sidecar=False, **amounts):
    resources = {"limits": limits(gpu, **amounts) if gpu else {}}
    policy = {"restartPolicy": "Always"} if sidecar else {}
    return {"name": name, "image": "registry.k8s.io/pause:3.10", "resources": resources, **policy}


def gpu_pod(name, gpu=1, *, ledger=None, wants=None, **options):
    """`wants` are annotations under nvidia.com/. Other keywords are for `limits` or for `pod`."""
    amounts = {key: options.pop(key) for key in ("mem", "percent", "cores") if key in options}
    annotations = {f"nvidia.com/{key}": value for key, value in (wants or {}).items()}
    annotations |= {} if ledger is None else {LEDGER: ledger}
    return pod(name, limits=limits(gpu, **amounts), annotations=annotations, **options)
