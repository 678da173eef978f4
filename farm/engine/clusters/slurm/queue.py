"""Submits, finds and cancels one campaign's SLURM jobs, by a tag at the end of their names."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from farm.engine.clusters.base import QueuedJob
from farm.engine.site import Site
from farm.errors import InputError, RunError
from farm.store.files import LOGS

ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
ENDED |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
# Reasons for which a job waits for ever, from squeue(1). Limits on a user's total do pass.
_HOPELESS = re.compile(
    r"Partition(TimeLimit|Config)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|(Assoc|QOS)(Max\w*Per(Job|Node)\w*|Min\w*)|MaxMemPerLimit"
)


class Refusal(RunError):
    """A failure of a SLURM command, which may pass."""


def is_live(job: QueuedJob) -> bool:
    """Running, or still to run."""
    return job.state not in ENDED and job.state != "COMPLETING"


def refuse_if_hopeless(job: QueuedJob) -> None:
    if job.state == "PENDING" and _HOPELESS.fullmatch(job.reason):
        asked = slurm_command("squeue", "--noheader", f"--jobs={job.id}", "--format=%P|%l|%C|%m")
        partition, walltime, cores, memory = asked.strip().split("|")
        allowed = slurm_command("sinfo", "--noheader", f"--partition={partition}", "--format=%l").split()
        raise InputError(
            f"SLURM will never start {job.role} job {job.id}: {job.reason}. It asks for walltime "
            f"{walltime}, cores {cores} and memory {memory}, and partition {partition} allows walltime "
            f"{' or '.join(allowed)}; lower these in the site file"
        )


def campaign_tag(root: Path) -> str:
    return hashlib.sha256(os.fsencode(root)).hexdigest()[:12]


def keys_path(root: Path) -> Path:
    """Outside the store, which gets shared, but where the nodes see it: beside it, or else at home."""
    folder = root.parent if os.access(root.parent, os.W_OK) else Path.home()
    return folder / f".farm-keys-{campaign_tag(root)}"


def publish_keys(root: Path, contact: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=keys_path(root).parent, prefix=".farm", delete=False) as file:
        file.write(contact)  # such a file has mode 0600 from the start
    Path(file.name).replace(keys_path(root))


def log_path(root: Path, role: str, job_id: str) -> Path:
    return root / LOGS / f"{role}-{job_id}.log"


def sbatch(site: Site, root: Path, role: str, script: str, *options: str) -> str:
    """Queue a job, and return its id."""
    if "\\" in str(root):
        raise InputError(f"SLURM cannot write logs under {root}; choose a path without a backslash")
    # On the command line, nothing overrides the name, and a path may hold all but a backslash.
    label = re.sub(r"[^A-Za-z0-9_.+]+", "_", site.job_name or root.stem)[:40]
    log = log_path(Path(str(root).replace("%", "%%")), role, "%j")
    naming = [f"--job-name={label}-{role}-{campaign_tag(root)}", f"--output={log}", "--open-mode=append"]
    return slurm_command("sbatch", "--parsable", *naming, *options, script=script).strip().partition(";")[0]


def check_accepted(site: Site, root: Path, role: str, script: str) -> None:
    """Ask SLURM, without submitting, so that a bad partition or account stops us before any writing."""
    try:
        sbatch(site, root, role, script, "--test-only")
    except RunError as error:
        raise InputError(f"SLURM refuses the site's {role} job: {error}") from None


def slurm_command(*words: str, script: str | None = None) -> str:
    """Its output. A controller that is busy or restarting gets a few more tries."""
    # These variables would hide our jobs from us, or make scancel ask questions.
    hidden = ("SQUEUE_", "SCANCEL_", "SINFO_")
    env = {key: value for key, value in os.environ.items() if not key.startswith(hidden)}
    for pause_seconds in (2, 5, 10, 0):
        try:
            done = subprocess.run(words, input=script, env=env, capture_output=True, errors="replace")
        except FileNotFoundError:
            raise InputError(f"{words[0]} is not installed here; use a login node of the cluster") from None
        if not done.returncode:
            return done.stdout
        if not re.search("timed out|Unable to contact|temporarily", done.stderr):
            break
        time.sleep(pause_seconds)
    raise Refusal(done.stderr.strip() or f"{words[0]} failed with status {done.returncode}")


def campaign_jobs(root: Path) -> list[QueuedJob]:
    """This user's jobs for this store, with those that ended in the last minutes."""
    if shutil.which("squeue") is None:
        return []
    listing = slurm_command(
        "squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%r|%j"
    )
    ours = re.compile(rf"^(\d+)\|(\w+)\|(.*)\|[^|]*-(driver|worker)-{campaign_tag(root)}$", re.MULTILINE)
    return [QueuedJob(number, role, state, reason) for number, state, reason, role in ours.findall(listing)]


def present_jobs(root: Path) -> list[QueuedJob]:
    return [job for job in campaign_jobs(root) if job.state not in ENDED]


def cancel_jobs(root: Path, jobs: list[QueuedJob], wait_seconds: float = 60) -> None:
    """Cancel these jobs, and wait until they have left the queue."""
    if not (numbers := {job.id for job in jobs}):
        return
    slurm_command("scancel", "--quiet", *sorted(numbers))
    deadline = time.monotonic() + wait_seconds
    while time.monotonic() < deadline and numbers & {job.id for job in present_jobs(root)}:
        time.sleep(0.5)


def clear_workers(root: Path, keep_waiting: bool = False) -> None:
    """Remove a run's keys and worker jobs. Across a handover, jobs that still wait keep their place."""
    keys_path(root).unlink(missing_ok=True)
    with suppress(RunError):  # without keys or a scheduler, they soon end by themselves
        workers = [job for job in present_jobs(root) if job.role == "worker"]
        cancel_jobs(root, [job for job in workers if not (keep_waiting and job.state == "PENDING")], 10)
