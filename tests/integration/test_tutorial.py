"""The tutorial's files and commands, as printed, between its set-up and its part on kind."""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
BLOCK = re.compile(r"([^\n]*)\n\n```(\w+)\n(.*?)(?=```)", re.DOTALL)


def test_the_tutorial_leads_to_a_tested_rule(tmp_path):
    page = PAGE.read_text()
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    outputs = []
    for before, language, text in BLOCK.findall(page[page.index("## 2.") : page.index("## 5.")]):
        if language == "sh":
            run = subprocess.run(text, shell=True, cwd=tmp_path, env=env, capture_output=True)
            assert run.returncode == 0, (run.stdout + run.stderr).decode()
            outputs.append(run.stdout.decode())
        elif language == "text":
            assert outputs[-1] == text
        else:
            (tmp_path / re.search("Save this as `(.+?)`", before)[1]).write_text(text)
    assert re.findall(r"(\d+) passed", "".join(outputs)) == ["2", "1"]
