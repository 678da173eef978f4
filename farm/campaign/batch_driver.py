"""`python -m farm.campaign.batch_driver STORE SITE_JSON`: the driver job that `farm submit` queues.

Shortly before its walltime it stops, and queues another like itself.
"""

import json
import signal
import sys
from pathlib import Path

from farm.campaign.files import read_site
from farm.campaign.loading import stored_campaign
from farm.campaign.running import Options, carry_out
from farm.campaign.submission import driver_command
from farm.engine.clusters import cluster_for
from farm.engine.clusters.base import Handover
from farm.engine.driver import Backlog
from farm.errors import InputError, RunError
from farm.store import Store
from farm.store.files import CANCEL


def drive(root: Path, site_json: str, retry_failed: bool) -> bool:
    """Whether the campaign is whole, or in another driver's hands."""
    site = read_site(json.loads(site_json))
    cluster, campaign = cluster_for(root, site), stored_campaign(root)
    # A driver that has only the reduction to do would hand the same task on for ever.
    if Backlog(Store.open(root), retry_failed).cells:
        seconds = cluster.seconds_left()
        signal.signal(signal.SIGALRM, _hand_over)
        signal.alarm(max(1, seconds - min(120, seconds // 4)))
    try:
        outcome = carry_out(*campaign, Options(site, retry_failed=retry_failed, in_batch_job=True))
    except Handover:
        if not (root / CANCEL).exists():
            # It does not retry failed cells, or each driver would begin with the same ones.
            successor = cluster.hand_over(driver_command(root, site, retry_failed=False))
            print(f"near the walltime: job {successor} carries on")
        return True
    finally:
        signal.alarm(0)
    print(f"{outcome.done:,} of {outcome.total:,} cells done, {outcome.failed:,} failed")
    return outcome.ok


def _hand_over(*_: object) -> None:
    raise Handover("the driver neared its walltime, and no other took over")


if __name__ == "__main__":
    try:
        sys.exit(0 if drive(Path(sys.argv[1]), sys.argv[2], "--retry-failed" in sys.argv[3:]) else 1)
    except (InputError, RunError) as error:
        sys.exit(f"farm: {error}")
