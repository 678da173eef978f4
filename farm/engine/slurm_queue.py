"""Finds and cancels one campaign's SLURM jobs, by a tag at the end of their names."""

import hashlib
import os
import re
import shutil
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from farm.errors import InputError, RunError
from farm.store.files import LOGS

_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_ENDED |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
# Reasons for which a job waits for ever, from squeue(1). Limits on a user's total do pass.
_HOPELESS = re.compile(
    r"Partition(TimeLimit|Config)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|(Assoc|QOS)(Max\w*Per(Job|Node)\w*|Min\w*)|MaxMemPerLimit"
)


@dataclass(frozen=True)
class QueuedJob:
    id: str
    role: str
    state: str
    reason: str

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def live(self) -> bool:
        """Running, or still to run."""
        return not self.ended and self.state != "COMPLETING"

    def refuse_if_hopeless(self) -> None:
        if self.state == "PENDING" and _HOPELESS.fullmatch(self.reason):
            asked = slurm_command("squeue", "--noheader", f"--jobs={self.id}", "--format=%P|%l|%C|%m")
            partition, walltime, cores, memory = asked.strip().split("|")
            allowed = slurm_command("sinfo", "--noheader", f"--partition={partition}", "--format=%l").split()
            raise InputError(
                f"SLURM will never start {self.role} job {self.id}: {self.reason}. It asks for walltime "
                f"{walltime}, cores {cores} and memory {memory}, and partition {partition} allows walltime "
                f"{' or '.join(allowed)}; lower these in the site file"
            )


def campaign_tag(root: Path) -> str:
    return hashlib.sha256(os.fsencode(root)).hexdigest()[:12]


def keys_path(root: Path) -> Path:
    """Outside the store, which gets shared, but where the nodes see it: beside it, or else at home."""
    return (
        root.parent if os.access(root.parent, os.W_OK) else Path.home()
    ) / f".farm-keys-{campaign_tag(root)}"


def log_path(root: Path, role: str, job_id: str) -> Path:
    return root / LOGS / f"{role}-{job_id}.log"


def job_name(root: Path, label: str | None, role: str) -> str:
    """Only plain characters of a user's label are kept: sbatch has no quoting that covers all others."""
    return f"{re.sub(r'[^A-Za-z0-9_.+]+', '_', label or root.stem)[:40]}-{role}-{campaign_tag(root)}"


def slurm_command(*words: str, script: str | None = None) -> str:
    """Its output. A controller that is busy or restarting gets a few more tries."""
    # These variables would hide our jobs from us, or make scancel ask questions.
    env = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))
    }
    for pause_seconds in (2, 5, 10, 0):
        try:
            done = subprocess.run(
                words, input=script, env=env, capture_output=True, text=True, errors="replace"
            )
        except FileNotFoundError:
            raise InputError(f"{words[0]} is not installed here; use a login node of the cluster") from None
        if not done.returncode:
            return done.stdout
        if not re.search("timed out|Unable to contact|temporarily", done.stderr):
            break
        time.sleep(pause_seconds)
    raise RunError(done.stderr.strip() or f"{words[0]} failed with status {done.returncode}")


def campaign_jobs(root: Path) -> list[QueuedJob]:
    """This user's jobs for this store, with those that ended in the last minutes."""
    if shutil.which("squeue") is None:
        return []
    listing = slurm_command(
        "squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%r|%j"
    )
    ours = re.compile(rf"^(\d+)\|(\w+)\|(.*)\|[^|]*-(driver|worker)-{campaign_tag(root)}$", re.MULTILINE)
    return [QueuedJob(number, role, state, reason) for number, state, reason, role in ours.findall(listing)]


def cancel_jobs(root: Path, jobs: list[QueuedJob], wait_seconds: float = 60) -> None:
    """Cancel these jobs, and wait until they have left the queue."""
    if not (numbers := {job.id for job in jobs if not job.ended}):
        return
    slurm_command("scancel", "--quiet", *sorted(numbers))
    deadline = time.monotonic() + wait_seconds
    while time.monotonic() < deadline and any(
        job.id in numbers and not job.ended for job in campaign_jobs(root)
    ):
        time.sleep(0.5)


def clear_workers(root: Path, keep_waiting: bool = False) -> None:
    """Remove a run's keys and worker jobs. Across a handover, jobs that still wait keep their place."""
    if not (root / LOGS).exists():  # it has never been on SLURM
        return
    keys_path(root).unlink(missing_ok=True)
    with suppress(RunError):  # without keys or a scheduler, they soon end by themselves
        workers = [job for job in campaign_jobs(root) if job.role == "worker"]
        cancel_jobs(root, [job for job in workers if not (keep_waiting and job.state == "PENDING")], 10)


def describe_queue(jobs: list[QueuedJob]) -> str:
    """Such as "2 worker jobs running, 1 worker job pending (Priority)"."""
    groups: dict[tuple[str, str], int] = {}
    for job in jobs:
        waits = job.state == "PENDING" and job.reason != "None"
        key = job.role, job.state.lower() + (f" ({job.reason})" if waits else "")
        groups[key] = groups.get(key, 0) + 1
    return ", ".join(
        f"{count} {role} job{'s' * (count > 1)} {state}" for (role, state), count in groups.items()
    )
