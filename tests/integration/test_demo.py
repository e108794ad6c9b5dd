"""`extender demo`, as a user runs it."""

import re
import signal
import subprocess
import sys
from pathlib import Path

from extender.sandbox import wait_until


def test_demo_tells_the_story_and_keeps_a_cluster_that_its_hints_work_on(tmp_path):
    transcript = tmp_path / "transcript"
    command = [sys.executable, "-m", "extender", "demo", "--keep"]
    with transcript.open("w") as out, subprocess.Popen(command, stdout=out, cwd=tmp_path) as demo:

        def printed(text):
            assert demo.poll() is None, transcript.read_text()
            return text in transcript.read_text()

        try:
            wait_until(lambda: printed("extender status"), "the hints", timeout=180)
            story, hints = transcript.read_text().split("continues here.\n")
            script = "\n".join(line for line in hints.splitlines() if re.match(r"  [a-z]", line))
            shell = ["/bin/sh", "-ec", script]
            played = subprocess.run(
                shell, capture_output=True, text=True, env={"HOME": tmp_path, "PATH": ""}
            )
            assert played.returncode == 0, played.stderr
            wait_until(lambda: printed('"Bound pod" pod="default/broker-4" node="worker-1"'))
        finally:
            demo.send_signal(signal.SIGINT)

    assert demo.returncode == 0
    assert not Path(re.search("KUBECONFIG=(.*)", hints)[1]).exists()
    beats = [
        '"Held request at the gate"',
        '"Opened the gate"',
        "broker-1 is on worker-2",
        '"Parked orphan pod"',
        '"Adopted orphan pod"',
        "broker-3 is Pending",
        "broker-3 is on worker-4",
        "notebook: 4800 MiB and 30% of GPU-gpu-1-1",
        "train: 16000 MiB and 100% of GPU-gpu-2-0 and GPU-gpu-2-1",
        "insufficient GPU memory",
        "late: 4800 MiB and 30% of GPU-gpu-1-1",
        '"Planned moves"',
        '"Evicted pod to move it"',
        '"Moved pod"',
    ]
    assert sorted(beats, key=story.index) == beats
    large, *web = re.search(r"large is on (.*), web-. is on (.*), web-3 is on (.*)", story).groups()
    assert web[0] == web[1] != large
    unthrottled, throttled = map(int, re.findall(r"at most (\d+) starting", story))
    assert unthrottled >= 10
    assert throttled == 2
