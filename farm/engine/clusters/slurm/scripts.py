"""The batch scripts of workers and drivers. dask-jobqueue writes the headers, and quotes nothing itself."""

import shlex
from collections.abc import Collection
from pathlib import Path

from farm.engine.clusters.base import worker_arguments
from farm.engine.clusters.slurm.queue import keys_path
from farm.engine.site import Site
from farm.store.files import LOGS
from farm.store.manifest import Manifest

EXCLUDED = "FARM_EXCLUDED_NODES"

# Nobody may be watching when a driver starts, so it moves itself off a node that lacks the store.
_DRIVER_OPENING = """[ $# = 0 ] && set -- {excluded}
if ! [ -d {logs} ]; then
  set -- "$@" "$SLURMD_NODENAME"
  [ $# -le 16 ] && sbatch --job-name="$SLURM_JOB_NAME" --output=/dev/null --chdir="$SLURM_SUBMIT_DIR" \\
    --exclude={by_site}"$(IFS=,; echo "$*")" "$0" "$@"
  exit 1
fi
exec >>{logs}/driver-"$SLURM_JOB_ID".log 2>&1
export {variable}="$*"
set --"""


def worker_script(site: Site, root: Path, manifest: Manifest) -> str:
    command = ["farm.engine.worker", str(keys_path(root)), *worker_arguments(manifest, site.cores)]
    if site.scratch:
        command += ["--local-directory", site.scratch]
    if site.interface:
        command += ["--interface", site.interface]
    return _script(site, site.cores, site.memory, site.walltime, command)


def driver_script(site: Site, root: Path, command: list[str], excluded: Collection[str] = ()) -> str:
    memory = site.driver_memory if site.memory or "driver_memory" in site.model_fields_set else None
    opening = _DRIVER_OPENING.format(
        excluded=shlex.join(sorted(excluded)),
        logs=shlex.quote(str(root / LOGS)),
        by_site=shlex.quote("".join(f"{nodes}," for nodes in site.excluded_nodes)),
        variable=EXCLUDED,
    )
    return _script(site, 1, memory, site.driver_walltime or site.walltime, command, opening)


def _script(
    site: Site, cores: int, memory: str | None, walltime: str, command: list[str], *lines: str
) -> str:
    """`command` is a Python module and its arguments. `lines` of shell precede the site's prologue."""
    import dask
    from dask_jobqueue.slurm import SLURMJob

    qos = [f"--qos={site.qos}"] if site.qos else []
    defaults = dask.config.merge(*dask.config.defaults)
    with dask.config.set({"jobqueue.slurm": defaults["jobqueue"]["slurm"]}):  # not the user's jobqueue.yaml
        job = SLURMJob(
            queue=site.partition,
            account=site.account,
            walltime=walltime,
            cores=cores,
            memory=memory or "1GB",
            job_extra_directives=["--nodes=1", *qos, *site.extra_directives],
            # The name goes on sbatch's command line.
            job_directives_skip=["-J "] if memory else ["-J ", "--mem="],
        )
    launch = shlex.join([site.interpreter, "-P", "-m", *command])
    return "\n".join([job.shebang, "", str(job.job_header), *lines, *site.prologue, f"exec {launch}", ""])
