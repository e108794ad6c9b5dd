"""Picks the cluster and the user that kubectl would pick.

kubernetes-asyncio's loader does not: it takes the last current-context instead of the first,
ignores impersonation, and orders a user's credentials differently.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

Read = Callable[[Path], bytes]


class _Named(msgspec.Struct):
    name: str = ""


class Extension(_Named):
    extension: Any = None


class Cluster(msgspec.Struct, rename="kebab", omit_defaults=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    extensions: list[Extension] = []


class _Variable(_Named):
    value: str = ""


class Exec(msgspec.Struct, rename="camel"):
    command: str = ""  # these two are required only of the user that is chosen
    api_version: str = ""
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class User(msgspec.Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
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


class _Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _NamedCluster(_Named):
    cluster: Cluster = msgspec.field(default_factory=Cluster)


class _NamedUser(_Named):
    user: User = msgspec.field(default_factory=User)


class _NamedContext(_Named):
    context: _Context = msgspec.field(default_factory=_Context)


class _File(msgspec.Struct, rename="kebab"):
    clusters: list[_NamedCluster] = []
    users: list[_NamedUser] = []
    contexts: list[_NamedContext] = []
    current_context: str = ""


class Selection(NamedTuple):
    context: str  # empty for the pod's service account
    cluster: Cluster
    user: User
    namespace: str


def search_path(kubeconfig: Path | None) -> list[Path]:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    # Path.expanduser raises for a user without a home, as in a container.
    paths = [Path(os.path.expanduser(p)) for p in listed.split(os.pathsep) if p]  # noqa: PTH111
    return [kubeconfig] if kubeconfig else paths


def select(paths: list[Path], read: Read, context: str | None = None) -> Selection:
    """The named context, else the current one, else the pod's service account.

    Of several files, the first to define a name wins. Raises ValueError or OSError.
    """
    files = [file for path in paths if (file := _parse(path, read))]
    if context is None:
        context = next((each.current_context for each in files if each.current_context), "")
    if not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _service_account()
    if not files:
        raise ValueError("no such file; pass --kubeconfig or set KUBECONFIG")
    if not context:
        raise ValueError("it has no current-context; run kubectl config use-context")
    files.reverse()
    contexts = {each.name: each.context for file in files for each in file.contexts}
    clusters = {each.name: each.cluster for file in files for each in file.clusters}
    users = {each.name: each.user for file in files for each in file.users}
    if (chosen := contexts.get(context)) is None:
        raise ValueError(f"it has no context named {context!r}")
    if (cluster := clusters.get(chosen.cluster)) is None:
        raise ValueError(f"it has no cluster named {chosen.cluster!r}")
    if chosen.user and chosen.user not in users:
        raise ValueError(f"it has no user named {chosen.user!r}")
    user = users.get(chosen.user, User())
    return Selection(context, cluster, user, chosen.namespace or _own_namespace())


def _service_account() -> Selection:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"))
    return Selection("", cluster, User(token_file=str(SERVICE_ACCOUNT / "token")), _own_namespace())


def _own_namespace() -> str:
    if not os.environ.get("KUBERNETES_SERVICE_HOST"):
        return "default"
    file = SERVICE_ACCOUNT / "namespace"
    mounted = file.read_text().strip() if file.is_file() else ""
    return os.environ.get("POD_NAMESPACE") or mounted or "default"


class _Loader(yaml.SafeLoader):
    """Leaves a name such as 2024-01-31 a string."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _parse(path: Path, read: Read) -> _File | None:
    try:
        data = read(path)
    except OSError:
        if os.access(path, os.F_OK):
            raise
        return None
    try:
        try:
            document = json.loads(data)  # PyYAML refuses JSON that is indented with tabs
        except ValueError:
            document = next(yaml.load_all(data, _Loader), None)
        file = msgspec.convert(_without_nulls(document or {}), _File)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a token
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"{path}, line {line}: {error.problem}") from error
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        raise ValueError(f"{path} is not a kubeconfig: {error}") from error
    _resolve_paths(file, path.absolute().parent)
    return file


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _resolve_paths(file: _File, directory: Path) -> None:
    """A relative path starts at the file that holds it."""

    def resolved(path: str) -> str:
        return path and os.path.normpath(directory / path)

    for cluster in (each.cluster for each in file.clusters):
        cluster.certificate_authority = resolved(cluster.certificate_authority)
    for user in (each.user for each in file.users):
        user.client_certificate = resolved(user.client_certificate)
        user.client_key = resolved(user.client_key)
        user.token_file = resolved(user.token_file)
        if user.exec and os.sep in user.exec.command:  # a bare name is looked up in PATH
            user.exec.command = resolved(user.exec.command)
