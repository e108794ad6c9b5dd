import shutil
import subprocess
from pathlib import Path

import yaml


def test_alerts_fire_on_a_lasting_fault_and_on_nothing_else(render, tmp_path):
    rules = render(prometheusRule={"enabled": True})["PrometheusRule", "kube-extender"]["spec"]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    cases = shutil.copy(Path(__file__).with_name("alerts.yaml"), tmp_path)
    subprocess.run(["promtool", "test", "rules", cases], check=True)
