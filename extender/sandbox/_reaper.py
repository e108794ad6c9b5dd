"""Cleans up after a sandbox whose owner died: python _reaper.py DIRECTORY.

It leads the process group that all the sandbox's processes join, and reads a pipe that only the
owner holds. However the owner ends, SIGKILL included, the kernel closes that pipe.
"""

import os
import shutil
import signal
import sys
import time


def reap(directory: str) -> None:
    # An orphaned group with a stopped member is sent SIGHUP.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.read()
    group = os.getpid()
    if os.fork():  # A leader cannot leave its group, so a child outlives the kill instead.
        os.wait()
        return
    os.setpgid(0, 0)
    os.killpg(group, signal.SIGKILL)
    for _ in range(10):  # A dying process may still be creating a file.
        shutil.rmtree(directory, ignore_errors=True)
        time.sleep(0.1)


if __name__ == "__main__":
    reap(sys.argv[1])
