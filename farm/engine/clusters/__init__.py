"""The places where campaigns run. All other code sees them through `base.Cluster`."""

from pathlib import Path

from farm.engine.clusters.base import Cluster
from farm.engine.clusters.local import Local
from farm.engine.clusters.slurm import Slurm
from farm.engine.site import Site
from farm.store.files import LOGS, present


def cluster_for(root: Path, site: Site | None = None) -> Cluster:
    """The site's cluster for the store at `root`, or without a site, the one that may hold its jobs."""
    batch = site.scheduler == "slurm" if site else present(root / LOGS)
    return (Slurm if batch else Local)(root, site or Site())
