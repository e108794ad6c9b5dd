"""Runs the `extender` command as a user would: in a process of its own, with its output piped."""

import os
import subprocess
import sys

# The caller's own settings are for some other cluster, or some other terminal.
_FOREIGN = ("EXTENDER_", "KUBE", "COLUMNS", "NO_COLOR")


def environment(**extra):
    own = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
    return own | {"no_proxy": "127.0.0.1"} | {name: str(value) for name, value in extra.items()}


def command(*arguments):
    return [sys.executable, "-m", "extender", *map(str, arguments)]


def run(*arguments, env=None, stdin=""):
    options = {"capture_output": True, "text": True, "timeout": 60}
    return subprocess.run(
        command(*arguments), input=stdin, env=environment(**env or {}), check=False, **options
    )


def output_of(*arguments, **options):
    """What a command prints when it succeeds."""
    result = run(*arguments, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def error_of(*arguments, **options):
    """The one line that a command prints when it fails."""
    result = run(*arguments, **options)
    assert result.returncode in (1, 2), result
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert result.stderr.startswith("Error: ")
    return result.stderr


def words(text):
    """The text without its alignment and wrapping."""
    return " ".join(text.split())
