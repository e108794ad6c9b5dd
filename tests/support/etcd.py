"""Snapshots of a sandbox's etcd, and restores, made with etcdctl as an operator would."""

import secrets
import shutil
import subprocess

_PEER = "unix://etcd:2380"


def snapshot(sandbox):
    path = sandbox.directory / f"snapshot-{secrets.token_hex(4)}.db"
    _etcdctl(sandbox, "--endpoints=unix://etcd:2379", "snapshot", "save", path)
    return path


def restore(sandbox, path):
    """Put the snapshot in etcd's place. Stopping and starting API servers is up to the caller."""
    etcd = next(process for process in sandbox.processes if process.name == "etcd")
    etcd.kill()
    for socket in sandbox.directory.glob("etcd:*"):
        socket.unlink()
    shutil.rmtree(sandbox.directory / "etcd-data")
    member = f"--initial-cluster=default={_PEER}", f"--initial-advertise-peer-urls={_PEER}"
    _etcdctl(sandbox, "snapshot", "restore", path, "--data-dir=etcd-data", *member)
    path.unlink()
    etcd.restart().wait_for_log("ready to serve client requests", timeout=120)


def _etcdctl(sandbox, *arguments):
    command = [sandbox.kubectl.with_name("etcdctl"), *arguments]
    done = subprocess.run(command, cwd=sandbox.directory, env={}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
