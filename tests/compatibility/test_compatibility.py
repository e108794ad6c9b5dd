"""What the last release offered is still there."""

import json
import shutil
from pathlib import Path

import pytest

from tests.compatibility.surface import RELEASED, api_breaks, flag_breaks, flags

ROOT = Path(__file__).parents[2]
RELEASED_FLAGS = json.loads((RELEASED / "flags.json").read_text())


def test_the_released_api_still_works():
    assert api_breaks(ROOT) == []


def test_the_released_flags_still_work():
    assert list(flag_breaks(RELEASED_FLAGS, flags(ROOT))) == []


def test_changes_behind_a_re_export_are_noticed(tmp_path):
    shutil.copytree(ROOT / "extender", tmp_path / "extender")
    for file in tmp_path.rglob("*.py"):
        text = file.read_text().replace("def restart_api_server(", "def restart(")
        file.write_text(text.replace("def format_amount(resource", "def format_amount(name"))

    breaks = "\n".join(api_breaks(tmp_path))

    assert "restart_api_server" in breaks
    assert "format_amount" in breaks


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("serve --listen", {"default": "127.0.0.1:1"}),
        ("serve --insecure", {"takes a value": True}),
        ("serve --log-format", {"choices": ["text"]}),
        ("serve --policy", {"required": True}),
        ("serve --new", {"required": True}),
    ],
)
def test_a_changed_flag_is_noticed(name, change):
    changed = RELEASED_FLAGS | {name: RELEASED_FLAGS.get(name, {}) | change}
    [found] = flag_breaks(RELEASED_FLAGS, changed)
    assert found.startswith(name)
