"""`python -m farm.campaign.batch_driver STORE SITE_JSON`: the driver job that `farm submit` queues.

Shortly before its walltime it stops, and queues another like itself.
"""

import json
import signal
import sys
import time
from pathlib import Path
from typing import Any

from farm.campaign.files import read_site
from farm.campaign.guards import signals_as_errors
from farm.campaign.loading import stored_campaign
from farm.campaign.running import Options, carry_out
from farm.campaign.submission import driver_command
from farm.engine.backlog import Backlog
from farm.engine.clusters import cluster_for
from farm.engine.clusters.base import Cluster, Handover
from farm.errors import InputError, RunError
from farm.store import Store
from farm.store.files import CANCEL, present
from farm.store.lock import DriverLock, StoreInUse, read_record
from farm.store.writer import shut_out_drivers

# Drivers in a row that may finish no block: if they had the chance, and if they only waited their turn.
_MOST_BARREN_DRIVERS = 3
_MOST_WAITING_DRIVERS = 100
_SECONDS_BETWEEN_TRIES = 3


def drive(root: Path, site_json: str, retry_failed: bool) -> bool:
    """Whether the campaign is whole, or in another driver's hands."""
    cluster, earlier = cluster_for(root, read_site(json.loads(site_json))), read_record(root)
    seconds = cluster.seconds_left()
    deadline = time.monotonic() + seconds
    try:
        # A driver that has only the reduction to do would hand the same task on for ever.
        if Backlog(Store.open(root), retry_failed).cells:
            signal.signal(signal.SIGALRM, _raise_handover)
            signal.alarm(max(1, round(seconds - min(120, seconds / 4))))
        return _work(cluster, retry_failed)
    except Handover:
        with signals_as_errors():
            _hand_over(cluster, earlier, deadline)
        return True
    finally:
        signal.alarm(0)


def _work(cluster: Cluster, retry_failed: bool) -> bool:
    root = cluster.root
    while not present(root / CANCEL):
        try:
            outcome = carry_out(
                *stored_campaign(root), Options(cluster, retry_failed=retry_failed, submitted=True)
            )
        except StoreInUse:
            if not read_record(root).get("submitted"):
                raise
            # SLURM has given up on that driver, or we would not be running, but its node may not know.
            print("waiting for the previous driver to let go", flush=True)
            shut_out_drivers(root)
            time.sleep(_SECONDS_BETWEEN_TRIES)
        else:
            print(f"{outcome.done:,} of {outcome.total:,} cells done, {outcome.failed:,} failed")
            return outcome.ok
    return False


def _hand_over(cluster: Cluster, earlier: dict[str, Any], deadline: float) -> None:
    """Under the lock, whose record tells `farm status` and the next driver how things stand."""
    root, ours = cluster.root, read_record(cluster.root)
    lock, message = DriverLock(root), None

    def waiting(cause: str) -> None:
        lock.record["note"] = cause
        if present(root / CANCEL):
            raise RunError("stopped by `farm cancel`; `farm resume` carries on")

    try:
        lock.record.update(submitted=True, **_count_barren(ours, earlier))
        waiting("")
        # It does not retry failed cells, or each driver would begin with the same ones.
        command = driver_command(root, cluster.site, retry_failed=False)
        print(f"near the walltime: job {cluster.hand_over(command, deadline, waiting)} carries on")
    except RunError as error:
        message = str(error)
        cluster.cancel("worker")
        raise
    except BaseException:  # SLURM's signal, at the walltime or on a requeue
        message = lock.record.get("note")
        raise
    finally:
        lock.release(message)


def _count_barren(ours: dict[str, Any], earlier: dict[str, Any]) -> dict[str, int]:
    """Raises once too many drivers in a row have finished no block."""
    if ours.get("finished"):
        return {}
    fruitless = earlier.get("fruitless", 0) + 1
    barren = earlier.get("barren", 0) + (not ours.get("mostly_waiting"))
    if barren >= _MOST_BARREN_DRIVERS or fruitless >= _MOST_WAITING_DRIVERS:
        cause = (
            "raise driver_walltime, which is shorter than a block"
            if ours.get("workers")
            else ours.get("note")
        )
        raise RunError(f"{fruitless} drivers in a row have finished no block: {cause}")
    return {"fruitless": fruitless, "barren": barren}


def _raise_handover(*_: object) -> None:
    raise Handover("the driver neared its walltime, and no other took over")


if __name__ == "__main__":
    try:
        sys.exit(0 if drive(Path(sys.argv[1]), sys.argv[2], "--retry-failed" in sys.argv[3:]) else 1)
    except (InputError, RunError) as error:
        sys.exit(f"farm: {error}")
