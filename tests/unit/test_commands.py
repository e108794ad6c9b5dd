"""The command line, as far as it goes without a control plane."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from extender._cli.main import extender
from extender._cli.remote import _beside_us
from extender._cli.serve import serve
from tests.support.commands import error_of, output_of, run
from tests.support.scenes import policy_text

ROOT = Path(__file__).parents[2]
POLICY = ROOT / "examples/policies/group-cap.yaml"
SERVE, LIVE = ("serve", "--listen=127.0.0.1:0"), ("check", POLICY, "--live")


@pytest.fixture
def closed_port():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def kubeconfig(**cluster):
    return yaml.safe_dump(
        {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": "t"}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
    )


def test_check_accepts_a_valid_policy_without_any_cluster(tmp_path):
    assert output_of("check", POLICY, env={"HOME": tmp_path}) == f"{POLICY} is valid: 1 rule.\n"
    (rule,) = json.loads(output_of("check", POLICY, "-o", "json"))["rules"]
    assert rule["plugin"] == "GroupCap"


def test_check_lists_every_mistake_and_fails():
    rules = {"name": "a", "plugin": "GroupCap", "args": {"mxa": 1}}, {"name": "b", "plugin": "Fit"}
    result = run("check", "-", stdin=policy_text(*rules))

    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: standard input has 3 mistakes:\n")
    assert "  rule 'a': args: unknown field 'mxa'; did you mean 'max'?\n" in result.stderr


def test_check_knows_a_plugin_only_when_given_it():
    text = policy_text({"name": "a", "plugin": "Scratch", "args": {"maxGib": 1}})
    plugin = ROOT / "examples/plugins/scratch.py"

    assert "unknown plugin 'Scratch'" in error_of("check", "-", stdin=text)
    assert "is valid" in output_of("check", "-", "--plugin", plugin, stdin=text)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(([name, "--bogus"], "--bogus") for name in extender.commands),
        (["staus"], "No such command"),
        (["status", "--server", "worker:8888"], "is not a URL"),
        (["status", "--server", "http://[1.2]:80"], "--server"),
        (["status", "-o", "xml"], "'xml' is not one of"),
        (["explain"], "NAMESPACE/POD"),
        (["explain", "../status\n\x1b"], "is not NAMESPACE/NAME"),
        (["check", "missing.yaml"], "does not exist"),
        (["check", POLICY, "--plugin", "missing.py"], "cannot load missing.py"),
        (["scheduler-config", "--weight=0"], "--weight"),
        (["scheduler-config", "--url=8888"], "is not a URL"),
        (["serve", "--listen=8888"], "is not HOST:PORT"),
        ([*SERVE, "--max-staleness=30"], "is not a duration"),
        ([*SERVE, "--tls-cert", POLICY], "mutual TLS needs all of"),
    ],
    ids=str,
)
def test_a_bad_flag_is_one_line(arguments, cause, tmp_path):
    assert cause in error_of(*arguments, env={"HOME": tmp_path})


@pytest.mark.parametrize("arguments", [["status"], ["explain", "shop/web"]], ids=str)
def test_an_unreachable_extender_is_one_line(arguments, closed_port):
    url = f"http://127.0.0.1:{closed_port}"
    assert f"cannot reach {url}: connection refused" in error_of(*arguments, "--server", url)


def test_an_unreachable_api_server_ends_a_trial(closed_port, tmp_path):
    url = f"https://127.0.0.1:{closed_port}"
    (path := tmp_path / "kubeconfig").write_text(kubeconfig(server=url))
    assert f"{url}: cannot list" in error_of(*LIVE, "--kubeconfig", path)


@pytest.mark.parametrize("arguments", [SERVE, LIVE], ids=["serve", "check"])
def test_a_missing_or_broken_kubeconfig_is_one_line(arguments, closed_port, tmp_path):
    assert "pass --kubeconfig or set KUBECONFIG" in error_of(*arguments, env={"HOME": tmp_path})
    bad_authority = {"server": f"https://127.0.0.1:{closed_port}", "certificate-authority": "ca"}
    (tmp_path / "ca").write_text("not PEM")
    for text in "", "a: [\n", kubeconfig(server=""), kubeconfig(**bad_authority):
        (path := tmp_path / "kubeconfig").write_text(text)
        assert "cannot load" in error_of(*arguments, "--kubeconfig", path)


@pytest.mark.parametrize("option", serve.params, ids=lambda option: option.opts[-1])
def test_every_serve_flag_is_also_a_variable(option, monkeypatch):
    flag = option.opts[-1]
    by_type = {"host_and_port": "127.0.0.1:7", "namespaced_name": "a/b", "duration": "7s"}
    value = {**by_type, "choice": "json", "integer range": "7"}.get(option.type.name, str(POLICY))
    value = "karpenter" if flag == "--placeholder-form" else value
    default = serve.make_context("serve", []).params
    flagged = serve.make_context("serve", [flag] if option.is_flag else [flag, value]).params

    variable = "EXTENDER_" + flag[2:].upper().replace("-", "_")
    monkeypatch.setenv(variable, "true" if option.is_flag else value)
    parent = extender.make_context("extender", ["serve"])

    assert serve.make_context("serve", [], parent).params == flagged != default


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({}, "http://127.0.0.1:8888"),
        ({"EXTENDER_LISTEN": ":9000"}, "http://127.0.0.1:9000"),
        ({"EXTENDER_LISTEN": "0.0.0.0:9000", "EXTENDER_TLS_CERT": "x"}, "https://127.0.0.1:9000"),
        ({"EXTENDER_LISTEN": "[::]:9000"}, "http://[::1]:9000"),
    ],
)
def test_the_default_server_is_the_one_that_shares_our_environment(variables, url, monkeypatch):
    monkeypatch.setattr("os.environ", variables)
    assert _beside_us(tls=False) == url


def test_the_commands_load_no_heavy_library_until_they_need_it():
    probe = "import sys, extender._cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert not {"kubernetes_asyncio", "aiohttp", "numpy"} & set(loaded)


def test_every_command_is_in_the_manual():
    page = (ROOT / "docs/cli.md").read_text()
    assert [name for name in extender.commands if f"`extender {name}`" not in page] == []


def test_every_flag_is_explained_by_its_help_or_its_choices():
    flags = [p for c in extender.commands.values() for p in c.params if isinstance(p, click.Option)]
    assert flags
    assert [p.opts for p in flags if not p.help and not isinstance(p.type, click.Choice)] == []
