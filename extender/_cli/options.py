"""Types of flags, and the flags that several commands share."""

import importlib.util
import re
from pathlib import Path
from urllib.parse import urlsplit

import click

from extender._framework.args import Duration

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

kubeconfig_option = click.option(
    "--kubeconfig",
    type=FILE,
    envvar="EXTENDER_KUBECONFIG",
    help="Default: $KUBECONFIG or ~/.kube/config, else the pod's service account.",
)
plugin_option = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    metavar="FILE_OR_MODULE",
    envvar="EXTENDER_PLUGIN",
    help="Load the plugins in a Python file or module. May be repeated.",
)
output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Default: text."
)


def require_sandbox() -> None:
    """For a command that is about to import the sandbox."""
    for module in "cryptography", "rich", "urllib3":
        if importlib.util.find_spec(module) is None:
            raise click.ClickException(
                f"the sandbox needs {module}: install kube-extender again with the extra 'sandbox',"
                " as in pip install '.[sandbox]'"
            )


def duration(text: str) -> float:
    return float(Duration(text))


def namespaced_name(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([a-z0-9][a-z0-9-]*)/([a-z0-9][a-z0-9.-]*)", text)):
        raise ValueError(f"{text!r} is not NAMESPACE/NAME")
    return match[1], match[2]


def host_and_port(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9.-]*):([0-9]{1,5})", text)
    if not match or int(match[2]) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT")
    return match[1].strip("[]"), int(match[2])


def http_url(text: str) -> str:
    host = r"\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+"
    match = re.fullmatch(rf"https?://(?:{host})(?::([0-9]{{1,5}}))?(?:/[A-Za-z0-9._~:%/-]*)?", text)
    if not match or int(match[1] or 0) > 65535 or not urlsplit(text).hostname:
        raise ValueError(f"{text!r} is not a URL such as http://127.0.0.1:8888")
    return text.rstrip("/")
