import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from farm.engine.clusters.slurm.queue import campaign_tag
from tests.command import FARM
from tests.engine.toy import wait_until

SANDBOX = str(Path(__file__).parents[2] / "deploy/slurm-sandbox.sh")


class Slurm:
    """A real one-node SLURM on loopback. Commands have to run inside it."""

    def __init__(self, env):
        self.env = env

    def start(self, *words, env=None, **options):
        command = [SANDBOX, "exec", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self.env | (env or {}), **pipes, **options)

    def call(self, *words, status=0, **options):
        process = self.start(*words, **options)
        out, errors = process.communicate(timeout=300)
        assert process.returncode == status and "Traceback" not in errors, errors
        return errors if status else out

    def farm(self, *words, status=0, **options):
        """The verb's JSON, or its message if it is to fail."""
        result = self.call(*FARM, *words, "--json", status=status, **options)
        return result if status else json.loads(result)

    def jobs(self, store, role="", states="PENDING,RUNNING,COMPLETING"):
        listing = self.call("squeue", "--noheader", f"--states={states}", "--format=%i %j").splitlines()
        return [line.split()[0] for line in listing if line.endswith(f"{role}-{campaign_tag(store)}")]

    def wait_for_empty_queue(self, store, seconds=240):
        wait_until(lambda: not self.jobs(store), seconds, pause=0.5)
        assert not list(store.parent.glob(".farm-keys*"))


@pytest.fixture(scope="session")
def slurm():
    path = os.environ["PATH"] + ":/usr/sbin"
    if missing := [
        tool for tool in ("slurmctld", "slurmd", "sbatch", "munged") if not shutil.which(tool, path=path)
    ]:
        pytest.skip(f"SLURM is not installed: no {', '.join(missing)}")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.create_server(("127.0.0.1", 0)) as free:
        env = {**os.environ, "SLURM_SANDBOX_DIR": folder, "SLURM_SANDBOX_NETNS": str(int(os.geteuid() == 0))}
        env["SLURM_SANDBOX_PORT"] = str(free.getsockname()[1])
        free.close()
        try:
            subprocess.run([SANDBOX, "start"], env=env, check=True)
            yield Slurm(env)
        finally:
            subprocess.run([SANDBOX, "stop"], env=env, check=True)
