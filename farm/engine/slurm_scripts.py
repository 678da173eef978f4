"""The batch scripts of workers and drivers. dask-jobqueue writes them, and quotes nothing itself."""

import shlex
from pathlib import Path

from dask_jobqueue.slurm import SLURMJob

from farm.engine.site import Site
from farm.engine.slurm_queue import job_name, keys_path, log_path, slurm_command
from farm.errors import InputError, RunError


def worker_job(site: Site, root: Path, arguments: list[str]) -> SLURMJob:
    words = list(map(shlex.quote, arguments))
    if site.scratch:
        words += ["--local-directory", shlex.quote(site.scratch)]
    if site.interface:
        words += ["--interface", site.interface]
    return _job(site, root, "worker", site.cores, site.memory, site.walltime, str(keys_path(root)), words)


def driver_script(site: Site, root: Path, retry_failed: bool) -> str:
    """The site travels in the script: its prologue is code, which a store must not supply."""
    job = _job(site, root, "driver", 1, site.driver_memory, site.driver_walltime or site.walltime)
    command = [site.interpreter, "-P", "-m", "farm.campaign.batch_driver", str(root)]
    command += [site.model_dump_json(exclude_unset=True), *(["--retry-failed"] if retry_failed else [])]
    return "\n".join(
        [job.shebang, "", str(job.job_header), *site.prologue, f"exec {shlex.join(command)}", ""]
    )


def sbatch_words(site: Site, root: Path, role: str) -> list[str]:
    """On the command line, nothing overrides the name, and a path may hold all but a backslash."""
    if "\\" in str(root):
        raise InputError(f"SLURM cannot write logs under {root}; choose a path without a backslash")
    pattern = log_path(Path(str(root).replace("%", "%%")), role, "%j")
    name = job_name(root, site.job_name, role)
    return ["sbatch", "--parsable", f"--job-name={name}", f"--output={pattern}", "--open-mode=append"]


def check_accepted(site: Site, root: Path, role: str, script: str) -> None:
    """Ask SLURM, without submitting, so that a bad partition or account stops us before any writing."""
    try:
        slurm_command(*sbatch_words(site, root, role), "--test-only", script=script)
    except RunError as error:
        raise InputError(f"SLURM refuses the site's {role} job: {error}") from None


def _job(
    site: Site,
    root: Path,
    role: str,
    cores: int,
    memory: str,
    walltime: str,
    contact: str = "",
    words: list[str] | None = None,
) -> SLURMJob:
    name = job_name(root, site.job_name, role)
    job = SLURMJob(
        scheduler=shlex.quote(contact),
        name=name,
        job_name=name,
        queue=site.partition,
        account=site.account,
        walltime=walltime,
        cores=cores,
        processes=cores,
        memory=memory,
        python=f"exec {shlex.quote(site.interpreter)} -P",
        worker_command="farm.engine.worker",
        worker_extra_args=words or [],
        job_script_prologue=site.prologue,
        job_extra_directives=[
            "--nodes=1",
            *([f"--qos={site.qos}"] if site.qos else []),
            *site.extra_directives,
        ],
        job_directives_skip=[],
        death_timeout=120,
    )
    job.submit_command = shlex.join(sbatch_words(site, root, role))
    return job
