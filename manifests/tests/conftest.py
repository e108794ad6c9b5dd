import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.sandbox import Sandbox

CHART = Path(__file__).parent.parent / "chart"


@pytest.fixture(scope="session")
def render():
    """Renders the chart with the given values. Returns its objects by (kind, name)."""

    def render(*flags, release="kube-extender", namespace="ops", version="v1.34.3", **values):
        result = subprocess.run(
            [
                *("helm", "template", release, CHART, f"--namespace={namespace}"),
                *([f"--kube-version={version}"] if version else []),
                *("--values=-", "--no-hooks", *flags),
            ],
            input=yaml.safe_dump({"image": {"repository": "example.com/extender"}, **values}),
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise ValueError(result.stderr)
        objects = [found for found in yaml.safe_load_all(result.stdout) if found]
        return {(found["kind"], found["metadata"]["name"]): found for found in objects}

    return render


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox
