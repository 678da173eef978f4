"""A real SLURM of three hosts in private namespaces, and toy campaigns to run on it."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from farm.engine.clusters.slurm.queue import campaign_tag
from tests.command import FARM
from tests.engine.toy import done_cells, toy, wait_until, write_toml

SCRIPT = str(Path(__file__).parents[2] / "deploy/slurm-cluster.sh")
SIZE = {"draws": 60}
SITE = {"scheduler": "slurm", "jobs": 2, "cores": 1, "memory": "1GB", "walltime": "00:30:00"}
# SLURM's defaults take minutes to give up on a node, and to start a requeued job.
IMPATIENT = "SlurmdTimeout=40\nAuthInfo=socket={folder}/munge.sock,cred_expire=20"


class Slurm:
    """Commands have to run inside it: on the host `login`, unless another is named."""

    def __init__(self, folder, extra):
        self.folder = Path(folder)
        (self.folder / "bin").mkdir()
        self.env = {**os.environ, "SLURM_CLUSTER_DIR": folder, "SLURM_CLUSTER_EXTRA": extra}
        self.env["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
        self.started = []

    def control(self, *words):
        subprocess.run([SCRIPT, *map(str, words)], env=self.env, check=True)

    def start(self, *words, host="login", env=None, **options):
        command = [SCRIPT, "exec", host, *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen(command, env=self.env | (env or {}), **pipes, **options))
        return self.started[-1]

    def call(self, *words, status=0, **options):
        return finish(self.start(*words, **options), status)

    def farm(self, *words, status=0, **options):
        """The verb's JSON, or its message if it is to fail."""
        result = self.call(*FARM, *words, "--json", status=status, **options)
        return result if status else json.loads(result)

    def jobs(self, store, role="", states="PENDING,RUNNING,SUSPENDED,COMPLETING"):
        listing = self.call(shutil.which("squeue"), "--noheader", f"--states={states}", "--format=%i %j")
        ending = f"{role}-{campaign_tag(store)}"
        return [line.split()[0] for line in listing.splitlines() if line.endswith(ending)]

    def node_of(self, job):
        return self.call(shutil.which("squeue"), "-h", "--states=all", f"--jobs={job}", "--format=%N").strip()

    def processes(self, job):
        """The Python processes of one of this cluster's jobs, the oldest first."""
        wanted, found = {"SLURM_JOB_ID": job, "SLURM_CLUSTER_DIR": str(self.folder)}, []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if "python" in process.name() and wanted.items() <= process.environ().items():
                    found.append(process)
        return sorted(found, key=lambda process: (process.create_time(), process.pid))

    def stand_in(self, command, body):
        """Replace a SLURM command, in jobs too, by a shell script in which $REAL is the real one."""
        script = self.folder / "bin" / command
        script.write_text(f"#!/bin/bash\nREAL={shutil.which(command)}\n{body}\n")
        script.chmod(0o755)

    def share(self, folder):
        """Two views of one disk: through each host's caches, and direct, for the test's own eyes."""
        for name in ("cached", "disk"):
            (folder / name).mkdir()
        self.control("share", folder / "disk", folder / "cached")
        return folder / "cached", folder / "disk"

    def wait_for_empty_queue(self, store, seconds=600):
        wait_until(lambda: not self.jobs(store), seconds, pause=1)
        assert not list(store.parent.glob(".farm-keys*"))


@contextmanager
def three_hosts(extra=""):
    tools, path = ("slurmctld", "slurmd", "sbatch", "munged", "bindfs"), os.environ["PATH"] + ":/usr/sbin"
    if os.geteuid() or not all(shutil.which(tool, path=path) for tool in tools):
        pytest.skip(f"the test cluster needs root, and {', '.join(tools)}")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        slurm = Slurm(folder, extra.format(folder=folder))
        try:
            slurm.control("start")
            yield slurm
        finally:
            slurm.control("stop")
            for process in slurm.started:
                with process:
                    process.kill()


def finish(process, status=0, seconds=600):
    """A command's output, or its errors if it is to fail."""
    out, errors = process.communicate(timeout=seconds)
    assert process.returncode == status and "Traceback" not in errors, errors
    return errors if status else out


def campaign(folder, job=None, out=None, **site):
    """The words that start a campaign, and its store. A key of the site that is None is left out."""
    job_file = write_toml(folder / "job.toml", job or toy(**SIZE))
    keys = {key: value for key, value in (SITE | site).items() if value is not None}
    store = (out or folder) / "s"
    return [job_file, "--out", store, "--site", write_toml(folder / "site.toml", keys)], store


def wait_for_progress(store, seconds=300):
    before = done_cells(store)
    wait_until(lambda: done_cells(store) > before, seconds, pause=0.2)
