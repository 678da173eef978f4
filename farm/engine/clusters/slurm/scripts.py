"""The batch scripts of workers and drivers. dask-jobqueue writes the headers, and quotes nothing itself."""

import shlex
from pathlib import Path

from farm.engine.clusters.base import worker_arguments
from farm.engine.clusters.slurm.queue import keys_path
from farm.engine.site import Site
from farm.store.manifest import Manifest


def worker_script(site: Site, root: Path, manifest: Manifest) -> str:
    command = ["farm.engine.worker", str(keys_path(root)), *worker_arguments(manifest, site.cores)]
    if site.scratch:
        command += ["--local-directory", site.scratch]
    if site.interface:
        command += ["--interface", site.interface]
    return _script(site, site.cores, site.memory, site.walltime, command)


def driver_script(site: Site, command: list[str]) -> str:
    return _script(site, 1, site.driver_memory, site.driver_walltime or site.walltime, command)


def _script(site: Site, cores: int, memory: str, walltime: str, command: list[str]) -> str:
    """`command` is a Python module and its arguments."""
    from dask_jobqueue.slurm import SLURMJob

    qos = [f"--qos={site.qos}"] if site.qos else []
    job = SLURMJob(
        queue=site.partition,
        account=site.account,
        walltime=walltime,
        cores=cores,
        memory=memory,
        job_extra_directives=["--nodes=1", *qos, *site.extra_directives],
        job_directives_skip=["-J "],  # the name goes on sbatch's command line
    )
    launch = shlex.join([site.interpreter, "-P", "-m", *command])
    return "\n".join([job.shebang, "", str(job.job_header), *site.prologue, f"exec {launch}", ""])
