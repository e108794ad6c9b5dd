"""Picks the cluster and the user that kubectl would pick, and reads the files that they name.

kubernetes-asyncio's loader follows a context to them. It is given the files ready merged, as it
would take the last current-context, and its settings are not used, as they lack impersonation.
"""

import base64
import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml
from kubernetes_asyncio.config.kube_config import ConfigNode, KubeConfigLoader
from yarl import URL

from extender._kube.tls import Pem

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Cluster(msgspec.Struct, rename="kebab", omit_defaults=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []


class Exec(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[dict[str, str]] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: dict[str, Any] | None = None
    exec: Exec | None = None


class Selection(NamedTuple):
    """It holds its files' contents, so it differs from the last one after any rotation."""

    context: str  # empty for the pod's service account
    namespace: str
    cluster: Cluster
    user: User
    certificates: tuple[Pem | None, Pem | None, Pem | None]  # the authority, ours, and our key


def search_path(kubeconfig: Path | None) -> list[Path]:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    # Path.expanduser raises for a user without a home, as in a container.
    paths = [Path(os.path.expanduser(p)) for p in listed.split(os.pathsep) if p]  # noqa: PTH111
    return [kubeconfig] if kubeconfig else paths


def in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def select(paths: list[Path], last: Selection | None = None) -> Selection:
    """The last context, else the current one, else the pod's service account."""
    files = {path: _parse(path, _read(path)) for path in paths if os.access(path, os.F_OK)}
    current = next(filter(None, (file.current_context for file in files.values())), "")
    context, namespace = last.context if last else current, ""
    sections: tuple[ConfigNode | None, ConfigNode | None]
    if context:
        loader = KubeConfigLoader(_merge(files), context)
        names = (loader.current_context or {})["context"]
        if names.get("user") and loader._user is None:
            raise ValueError(f"it has no user named {names['user']!r}")
        sections, namespace = (loader._cluster, loader._user), str(names.get("namespace", ""))
    elif in_pod():
        sections = _service_account()
    elif files:
        raise ValueError("it has no current-context; run kubectl config use-context")
    else:
        raise ValueError("no such file; pass --kubeconfig or set KUBECONFIG")

    of_cluster, of_user = (each or ConfigNode("", {}, "") for each in sections)
    cluster, user = msgspec.convert(of_cluster.value, Cluster), msgspec.convert(of_user.value, User)
    if not cluster.server.lower().startswith("https://"):  # kubectl sends no secret in the clear
        user = msgspec.structs.replace(user, token="", username="", auth_provider=None, exec=None)
        return Selection(context, namespace or _own_namespace(), cluster, user, (None, None, None))
    if user.token_file:
        # `token` stands in only until the file has been read once.
        stand_in = user.token if last is None or last.user.token == user.token else ""
        user.token = _token_in(_beside(of_user, user.token_file), stand_in)
    if user.exec and os.sep in user.exec.command:  # a bare name is looked up in PATH
        user.exec.command = str(_beside(of_user, user.exec.command))
    own = (read_pem(of_user, "client-certificate"), read_pem(of_user, "client-key"))
    certificates = (read_pem(of_cluster, "certificate-authority"), *own)
    return Selection(context, namespace or _own_namespace(), cluster, user, certificates)


def read_pem(section: ConfigNode, name: str) -> Pem | None:
    """The library's FileOrData would write a key to the disk, which may be read-only."""
    if inline := section.safe_get(f"{name}-data"):
        try:
            return Pem(f"{name}-data", base64.b64decode(inline))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}-data is not base64") from error
    file = section.safe_get(name)
    return Pem(str(path := _beside(section, str(file))), _read(path)) if file else None


def _token_in(path: Path, stand_in: str) -> str:
    text = _read(path).decode("utf-8-sig") if os.access(path, os.R_OK) else ""
    if not (token := text.strip() or stand_in):
        raise ValueError(f"{path} is empty or cannot be read")
    return token


def _beside(section: ConfigNode, path: str) -> Path:
    """A relative path starts at the file that holds it."""
    return Path(os.path.normpath(Path(section.path or "", path).absolute()))


def _service_account() -> tuple[ConfigNode, ConfigNode]:
    port = int(os.environ.get("KUBERNETES_SERVICE_PORT") or 443)
    server = URL.build(scheme="https", host=os.environ["KUBERNETES_SERVICE_HOST"], port=port)
    both = {"server": str(server), "certificate-authority": "ca.crt", "tokenFile": "token"}
    return (ConfigNode("", both, str(SERVICE_ACCOUNT)),) * 2


def _own_namespace() -> str:
    if not in_pod():
        return "default"
    file = SERVICE_ACCOUNT / "namespace"
    mounted = file.read_text().strip() if file.is_file() else ""
    return os.environ.get("POD_NAMESPACE") or mounted or "default"


class _File(msgspec.Struct, rename="kebab"):
    clusters: list[dict[str, Any]] = []
    users: list[dict[str, Any]] = []
    contexts: list[dict[str, Any]] = []
    current_context: str = ""


def _merge(files: dict[Path, _File]) -> dict[str, list[ConfigNode]]:
    """The first file to define a name wins."""

    def entries(kind: str) -> list[ConfigNode]:
        by_name = {
            entry["name"]: ConfigNode(kind, {kind: {}} | entry, str(path.parent))
            for path, file in reversed(files.items())
            for entry in getattr(file, f"{kind}s")
            if "name" in entry
        }
        return list(by_name.values())

    return {f"{kind}s": entries(kind) for kind in ("cluster", "user", "context")}


@functools.lru_cache(maxsize=64)  # the files are read again twice a second
def _parse(path: Path, data: bytes) -> _File:
    try:
        document = next(yaml.load_all(data, yaml.CSafeLoader), None) or {}
        # to_builtins turns a name such as 2024-01-31 back into a string.
        return msgspec.convert(_without_nulls(msgspec.to_builtins(document)), _File)
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        raise ValueError(f"{path} is not a kubeconfig: {error}") from error


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


_read_once = functools.cache(Path.read_bytes)


def _read(path: Path) -> bytes:
    """A pipe, as from `--kubeconfig <(...)`, is empty or blocks when it is read again."""
    return _read_once(path) if path.is_fifo() else path.read_bytes()
