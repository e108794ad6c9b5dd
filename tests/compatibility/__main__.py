"""Records a release's public surface: `python -m tests.compatibility COMMIT`.

The record is committed, so that the comparison needs no history and works in a shallow clone.
"""

import json
import subprocess
import sys
import tempfile

from tests.compatibility.surface import RELEASED, flags, write_stubs

[commit] = sys.argv[1:]
with tempfile.TemporaryDirectory() as root:
    archive = subprocess.check_output(["git", "archive", commit, "extender"])
    subprocess.run(["tar", "-x", "-C", root], input=archive, check=True)
    write_stubs(root, RELEASED, f"# Written by `python -m tests.compatibility {commit}`.\n")
    lines = [f"  {json.dumps(name)}: {json.dumps(facts)}" for name, facts in flags(root).items()]
    (RELEASED / "flags.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
