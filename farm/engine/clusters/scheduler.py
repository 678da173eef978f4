"""Starts the Dask scheduler in the driver's process, closed to everyone without this run's keys."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from farm.engine.clusters.base import parse_worker_name
from farm.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

LOOPBACK = "127.0.0.1"

DASK_CONFIG: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # The driver decides when a worker is stuck and what a death means, whatever a user's dask.yaml says.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.no-workers-timeout": None,
    "distributed.worker.lifetime.duration": None,
    # Tasks return nothing, so there is no data to balance, spill or profile.
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.log-length": 100,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
    "distributed.diagnostics.nvml": False,
}
_DASHBOARD_ROUTES = ["distributed.http.scheduler.info", "distributed.http.health", "distributed.http.statics"]


def require_dashboard() -> None:
    if find_spec("bokeh") is None:
        raise InputError("--dashboard needs bokeh; install the `dashboard` extra, or run `pip install bokeh`")


@contextmanager
def scheduler_client(host: str, joined: set[str], dashboard: bool = False) -> Iterator[Client]:
    """A client of a new scheduler that listens on `host` alone, under TLS.

    `joined` collects the jobs from which a worker has come, however briefly.
    """
    import dask
    from distributed import Client, Scheduler, SchedulerPlugin, Security, SpecCluster

    class Arrivals(SchedulerPlugin):
        def add_worker(self, scheduler: Scheduler, worker: str) -> None:
            joined.add(parse_worker_name(str(scheduler.workers[worker].name))[1])

    security = Security.temporary()
    options = {
        "plugins": [Arrivals()],
        "host": host,
        "port": 0,
        "protocol": "tls",
        "security": security,
        "dashboard": dashboard,
        "dashboard_address": f"{LOOPBACK}:0",
    }
    routes = {"distributed.scheduler.http.routes": _DASHBOARD_ROUTES} if dashboard else {}
    with (
        dask.config.set(DASK_CONFIG | routes),
        SpecCluster(
            scheduler={"cls": Scheduler, "options": options},
            security=security,
            silence_logs=logging.CRITICAL,
            shutdown_on_close=False,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        if dashboard:
            port = cluster.scheduler.http_server.port
            print(f"dashboard: http://{LOOPBACK}:{port}/status", file=sys.stderr)
        else:
            client.loop.add_callback(cluster.scheduler.http_server.stop)
        yield client


def locate_worker(client: Client, address: str) -> tuple[str, str, int]:
    """Its node, job and process, or empty ones if it has left."""
    assert client.cluster
    worker = client.cluster.scheduler.workers.get(address)
    return parse_worker_name(str(worker.name) if worker else "")


def remove_worker(client: Client, address: str) -> None:
    """What it holds comes back as if it had died."""
    assert client.cluster
    client.sync(client.cluster.scheduler.remove_worker, address, stimulus_id="stuck")


def contact_details(client: Client) -> str:
    """One line with all that a worker needs to join. It holds the private key."""
    assert client.cluster
    keys = client.security.get_tls_config_for_role("worker")
    address = client.cluster.scheduler_address
    return json.dumps({"address": address, "cert": keys["cert"], "key": keys["key"]}) + "\n"
