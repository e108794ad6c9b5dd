"""Finds the control plane's programs, and installs them from conda-forge on first use."""

import asyncio
import importlib.util
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from extender.sandbox._errors import SandboxError

DEFAULT_VERSION = "1.34.3"


def find_binaries(version: str | None) -> Path:
    """The directory that holds etcd, kubectl and the kube-* programs.

    A version that was asked for wins over KUBEBUILDER_ASSETS, which wins over the default.
    """
    if sys.platform != "linux":
        raise SandboxError(
            "the sandbox needs Linux: run it in a Linux VM or container, or use a kind cluster"
        )
    _require("cryptography")
    version = version or os.environ.get("EXTENDER_KUBERNETES_VERSION")
    if not version and (assets := os.environ.get("KUBEBUILDER_ASSETS")):
        return Path(assets).absolute()
    return _installed((version or DEFAULT_VERSION).removeprefix("v")) / "bin"


def _require(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise SandboxError(
            f"the sandbox needs {module}: install kube-extender again with the extra 'sandbox', "
            "as in pip install '.[sandbox]'"
        )


def _installed(version: str) -> Path:
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise SandboxError(f"{version!r} is not a Kubernetes version, such as {DEFAULT_VERSION}")
    specs = [f"kubernetes-server=={version}", f"kubernetes-client=={version}", "etcd"]
    remedy = (
        "choose another with EXTENDER_KUBERNETES_VERSION, "
        "or point KUBEBUILDER_ASSETS at your own binaries"
    )
    return install("Kubernetes", version, specs, remedy)


def install(name: str, version: str, specs: list[str], remedy: str) -> Path:
    """The prefix that holds these conda-forge packages, which are installed on first use."""
    import fcntl  # Not on Windows, which should get as far as the message above.

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kube-extender"
    prefix = cache / f"{name.lower()}-{version}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    _require("rattler")
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():  # Whoever held the lock may have been installing the same.
            print(f"Installing {name} {version} from conda-forge in {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
                installing = _install(f"{name} {version}", specs, prefix, remedy)
                thread.submit(asyncio.run, installing).result()
            complete.touch()
    return prefix


async def _install(what: str, specs: list[str], prefix: Path, remedy: str) -> None:
    import rattler

    try:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's exceptions share no other base class.
        cause = " ".join(str(error).split())
        raise SandboxError(f"cannot install {what} from conda-forge ({cause}): {remedy}") from error
