"""Submits, finds and cancels one campaign's SLURM jobs, by a tag at the end of their names."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from farm.engine.clusters.base import QueuedJob
from farm.engine.site import Site
from farm.errors import InputError, RunError
from farm.store.files import LOGS, present

#: A command takes a minute to give up on a controller that is down, which nobody at a terminal waits for.
BRIEF_SECONDS = 8.0

ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
ENDED |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
_REQUEUED_AND_HELD = re.compile(r"requeued.*held|MaxRequeue")
# A site file that asks for too much. These are refused at once; any other endless wait takes a minute.
_ASKS_TOO_MUCH = re.compile(
    r"Partition(TimeLimit|Config)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|(Assoc|QOS)(Max\w*Per(Job|Node)\w*|Min\w*)|MaxMemPerLimit"
)
_PASSING = re.compile(r"Submit|or drain|not answer|load_jobs|timed out|contact|Zero Bytes|temporar|onnect")
# sbatch's own variables beat a script's directives. These only say where, and fill in for a silent site file.
_PLACING = {"SBATCH_ACCOUNT": "-A", "SBATCH_PARTITION": "-p", "SBATCH_QOS": "-q", "SBATCH_RESERVATION": None}


class Refusal(RunError):
    """The failure of a SLURM command."""

    @property
    def passing(self) -> bool:
        """A full submit limit, a drained partition or a controller in trouble, which time mends."""
        return bool(_PASSING.search(str(self)))


def campaign_tag(root: Path) -> str:
    return hashlib.sha256(os.fsencode(root)).hexdigest()[:12]


def within_driver_job(root: Path) -> bool:
    return os.environ.get("SLURM_JOB_NAME", "").endswith(f"-driver-{campaign_tag(root)}")


def keys_path(root: Path) -> Path:
    """Outside the store, which gets shared, but where the nodes see it: beside it, or else at home."""
    unwritable = root.parent.exists() and not os.access(root.parent, os.W_OK)
    return (Path.home() if unwritable else root.parent) / f".farm-keys-{campaign_tag(root)}"


def publish_keys(root: Path, contact: str) -> None:
    """An empty `contact` tells workers to wait for the next driver."""
    with tempfile.NamedTemporaryFile("w", dir=keys_path(root).parent, prefix=".farm", delete=False) as file:
        file.write(contact)  # such a file has mode 0600 from the start
    Path(file.name).replace(keys_path(root))


def log_path(root: Path, role: str, job_id: str) -> Path:
    return root / LOGS / f"{role}-{job_id}.log"


def slurm_command(*words: str, script: str = "", seconds: float = 120) -> str:
    """Its output. The user's variables could hide our jobs, make scancel ask, or override the site file."""
    ours = ("SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_")
    env = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
    for key, short in _PLACING.items():
        options = "|".join(filter(None, [f"--{key.removeprefix('SBATCH_').lower()}", short]))
        if key in os.environ and not re.search(rf"^#SBATCH(.*) ({options})", script, re.MULTILINE):
            env[key] = os.environ[key]
    try:
        done = subprocess.run(
            words, input=script, env=env, capture_output=True, errors="replace", timeout=seconds
        )
    except FileNotFoundError:
        raise InputError(f"{words[0]} is not installed here; use a login node of the cluster") from None
    except subprocess.TimeoutExpired:
        raise Refusal(f"SLURM does not answer {words[0]}") from None
    if done.returncode:
        raise Refusal("; ".join(done.stderr.strip().splitlines()) or f"{words[0]} failed")
    return done.stdout


def sbatch(
    site: Site, root: Path, role: str, script: str, *options: str, exclude: Collection[str] = ()
) -> str:
    """Queue a job, and return its id. After a `Refusal` it may be queued all the same."""
    if "\\" in str(root):
        raise InputError(f"SLURM cannot write logs under {root}; choose a path without a backslash")
    # On the command line, nothing overrides the name, and a path may hold all but a backslash.
    label = re.sub(r"[^A-Za-z0-9_.+]+", "_", site.job_name or root.stem)[:40]
    # A driver opens its own log, so that it gets to run on a node that cannot see the store.
    log = log_path(Path(str(root).replace("%", "%%")), role, "%j") if role == "worker" else os.devnull
    words = [f"--job-name={label}-{role}-{campaign_tag(root)}", f"--output={log}", "--open-mode=append"]
    if exclude:  # this replaces the site's own list
        words.append(f"--exclude={','.join([*site.excluded_nodes, *sorted(exclude)])}")
    return slurm_command("sbatch", "--parsable", *words, *options, script=script).strip().partition(";")[0]


def check_accepted(site: Site, root: Path, role: str, script: str) -> None:
    """Have a bad partition or account stop us before any writing."""
    with suppress(Refusal):
        sbatch(site, root, "worker", script, "--test-only")
        return
    try:  # the test also refuses what would merely wait, as for drained nodes
        slurm_command("scancel", sbatch(site, root, "worker", script, "--hold"))
    except Refusal as error:
        if not error.passing:
            raise InputError(f"SLURM refuses the site's {role} job: {error}") from None


def refuse_if_hopeless(job: QueuedJob) -> None:
    if job.state == "PENDING" and _ASKS_TOO_MUCH.fullmatch(job.reason):
        asked = slurm_command("squeue", "--noheader", f"--jobs={job.id}", "--format=%P|%l|%C|%m")
        partition, walltime, cores, memory = asked.strip().split("|")
        allowed = slurm_command("sinfo", "--noheader", f"--partition={partition}", "--format=%l").split()
        raise InputError(
            f"SLURM will never start {job.role} job {job.id}: {job.reason}. It asks for walltime "
            f"{walltime}, cores {cores} and memory {memory}, and partition {partition} allows walltime "
            f"{' or '.join(allowed)}; lower these in the site file"
        )


def campaign_jobs(root: Path, seconds: float = 120) -> list[QueuedJob]:
    """This user's jobs for this store, with those that ended in the last minutes."""
    if shutil.which("squeue") is None:
        return []
    listing = _squeue("--states=all", "--format=%i|%T|%N|%r|%j", seconds=seconds)
    ours = rf"^(\d+)\|(\w+)\|([^|\n]*)\|(.*)\|[^|\n]*-(driver|worker)-{campaign_tag(root)}$"
    jobs = []
    for number, state, node, reason, role in re.findall(ours, listing, re.MULTILINE):
        # SLURM also holds a job that it requeues while suspended. Its log shows that it had started.
        held_again = reason.startswith("JobHeld") and present(log_path(root, role, number))
        stranded = state == "PENDING" and (held_again or _REQUEUED_AND_HELD.search(reason))
        over = stranded or state in ENDED or state == "COMPLETING"
        jobs.append(QueuedJob(number, role, state, reason, node, live=not over))
    return jobs


def present_jobs(root: Path, seconds: float = 120) -> list[QueuedJob]:
    return [job for job in campaign_jobs(root, seconds) if job.state not in ENDED]


def user_has_other_jobs(root: Path) -> bool:
    """Whether any is running, whose end would make room under a limit on this user."""
    names = _squeue("--states=RUNNING,COMPLETING", "--format=%j").splitlines()
    return any(not name.endswith(f"-driver-{campaign_tag(root)}") for name in names)


def cancel_jobs(root: Path, numbers: set[str], wait_seconds: float, seconds: float = 120) -> None:
    """Cancel these jobs, and wait a while for them to leave the queue."""
    if not numbers:
        return
    slurm_command("scancel", "--quiet", *sorted(numbers), seconds=seconds)
    deadline = time.monotonic() + wait_seconds
    while time.monotonic() < deadline and numbers & {job.id for job in present_jobs(root, seconds)}:
        time.sleep(0.5)


def clear_workers(root: Path, keep_waiting: bool = False) -> None:
    """Remove a run's keys and worker jobs. Across a handover, jobs that still wait keep their place."""
    publish_keys(root, "") if keep_waiting else keys_path(root).unlink(missing_ok=True)
    with suppress(Refusal):  # without keys or a scheduler, they soon end by themselves
        jobs = present_jobs(root, BRIEF_SECONDS)
        workers = [job for job in jobs if job.role == "worker"]
        unwanted = {job.id for job in workers if not (keep_waiting and job.state == "PENDING")}
        unwanted |= {job.id for job in jobs if job.state == "PENDING" and not job.live}  # held drivers too
        cancel_jobs(root, unwanted, 10, BRIEF_SECONDS)


def _squeue(*options: str, seconds: float = 120) -> str:
    return slurm_command("squeue", "--noheader", "--all", f"--user={os.getuid()}", *options, seconds=seconds)
