"""The code in docs/plugins.md."""

import re
import runpy
import sys
from pathlib import Path

from extender._framework.registry import load_plugins

ROOT = Path(__file__).parents[2]
SCRATCH = ROOT / "examples/plugins/scratch.py"
BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)


def test_the_page_prints_scratch_as_it_is():
    assert BLOCKS[0] == SCRATCH.read_text()
    assert SCRATCH.read_text() in (ROOT / "README.md").read_text()


def test_the_pages_unit_test_passes(tmp_path, monkeypatch):
    scratch = load_plugins([], [str(SCRATCH)])["Scratch"]
    monkeypatch.setitem(sys.modules, "scratch", sys.modules[scratch.__module__])
    (file := tmp_path / "snippet.py").write_text(BLOCKS[-1])
    runpy.run_path(file)["test_a_full_node_is_refused"]()
