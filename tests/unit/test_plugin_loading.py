"""Finding plugins, and refusing at start those that cannot work."""

import subprocess
import sys
from typing import Generic, TypeVar

import pytest

from extender import Args, Plugin
from extender._framework.registry import PluginError, args_type, load_plugins
from extender._plugins import BUILT_IN

HEAD = "from extender import *\n"
VETO = HEAD + "class Veto(Plugin[Args]):\n    def filter(self, pod, node): return 'no'\n"
T = TypeVar("T")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in a directory that is on the import path."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, text):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        return str(path)

    yield write
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


def distribution(write, entry_point):
    write("rules-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: rules\nVersion: 1\n")
    write("rules-1.dist-info/entry_points.txt", f"[extender.plugins]\nrules = {entry_point}\n")


def test_a_file_gives_its_public_plugins(write):
    source = write("rules.py", VETO + "class _Base(Veto): pass\nclass Other(_Base): pass\n")
    assert set(load_plugins([], [source])) == {"Veto", "Other"}


def test_a_file_shadows_no_module(write):
    assert "Veto" in load_plugins([], [write("elsewhere/json.py", "import json\n" + VETO)])
    assert hasattr(sys.modules["json"], "dumps")


def test_a_module_gives_the_plugins_that_it_exports(write):
    write("rules/veto.py", VETO)
    write("rules/__init__.py", "from rules.veto import Veto")
    assert list(load_plugins([], ["rules"])) == ["Veto"]


@pytest.mark.parametrize(
    ("target", "names"), [("rules", {"Veto", "Other"}), ("rules:Veto", {"Veto"})]
)
def test_an_entry_point_names_a_module_or_a_class(write, target, names):
    write("rules.py", VETO + "class Other(Veto): pass\n")
    distribution(write, target)
    assert set(load_plugins([])) == names


def test_a_plugin_found_twice_is_no_clash(write):
    source = write("other.py", "from rules import Veto")
    write("rules.py", VETO)
    distribution(write, "rules")
    assert list(load_plugins([], ["rules", source, source])) == ["Veto"]


def test_a_broken_entry_point_is_named(write):
    distribution(write, "gone:Veto")
    with pytest.raises(PluginError, match=r"entry point gone:Veto: .*No module named 'gone'"):
        load_plugins([])


def test_a_name_clash_names_both_sources(write):
    with pytest.raises(PluginError, match=r"named Veto: in .*/one\.py and in .*/two\.py"):
        load_plugins([], [write("one.py", VETO), write("two.py", VETO)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nimport torchh", r"No module named 'torchh' \(bad\.py, line 2\)"),
        ("def broken(:", r"SyntaxError: .* \(bad\.py, line 1\)"),
        ("raise SystemExit(0)", "SystemExit"),
        ("x = 1", "has no subclass of extender.Plugin"),
        (VETO.replace("Veto", "GroupCap"), "two plugins are named GroupCap"),
        (VETO.replace("def filter", "async def filter"), "Veto in .*: filter is async"),
        (VETO + "    async def pod_added(self, pod, node): pass", "pod_added is async"),
        (VETO.replace("[Args]", "[dict]"), "must be a subclass of extender.Args"),
        (HEAD + "class A(Args):\n x: 'Nope'\nclass P(Plugin[A]): pass", "'Nope' is not defined"),
        (VETO + "    maps = WatchFeed('v1', 'configmaps')", "feed maps would never run"),
    ],
)
def test_a_file_that_cannot_work_is_refused_with_the_cause(write, text, cause):
    with pytest.raises(PluginError, match=cause):
        load_plugins(BUILT_IN, [write("bad.py", text)])


@pytest.mark.parametrize(
    ("source", "cause"),
    [("gone.py", "No such file"), ("gone", "No module named"), ("a/b.yaml", r"not a \.py file")],
)
def test_a_source_that_is_not_there_is_refused(source, cause):
    with pytest.raises(PluginError, match=f"cannot load {source}: .*{cause}"):
        load_plugins([], [source])


def test_arguments_are_found_past_a_generic_mixin():
    class Mixin(Generic[T]):
        pass

    class Mine(Args):
        pass

    class Mixed(Mixin[str], Plugin[Mine]):
        pass

    class Derived(Mixed):
        pass

    assert args_type(Derived) is Mine


def test_serve_stops_with_one_line_before_it_connects(write):
    source = write("bad.py", "import torchh")
    command = [sys.executable, "-m", "extender", "serve", "--plugin", source]
    result = subprocess.run([*command, "--kubeconfig", write("empty", "")], capture_output=True)
    assert result.returncode == 1
    assert result.stderr.decode().splitlines() == [
        f"Error: cannot load {source}: ModuleNotFoundError: No module named 'torchh'"
        " (bad.py, line 1)"
    ]
