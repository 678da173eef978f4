"""Keeps the right worker jobs in the queue: replaces lost and frozen ones, and releases idle ones.

One rule bounds it all. While no worker is there, a campaign goes on only as long as it waits its turn.
"""

import math
import re
import threading
import time
from pathlib import Path

from farm.engine.clusters.base import Needs, News, QueuedJob, describe_queue, log_tail
from farm.engine.clusters.slurm import queue
from farm.engine.site import Site
from farm.errors import RunError
from farm.store.files import present

# Waits that end when others' jobs or the site's maintenance do. A spent budget of minutes is not one.
_ITS_TURN = re.compile(
    r"None$|Priority|Resources|BeginTime|Dependency$|Reservation$|Licenses|Prolog|Cleaning|Scheduling"
    r"|NodeNotAvail|NodeDown|Nodes required|Partition(Down|Inactive)|Grp(?!.*((?<!Run)Minutes|Wall))"
)
_LIMIT_ON_USER = re.compile(r"Per(User|Account)|MaxJobs")
# Someone else ended these, so they say nothing about whether the next job will work.
_BLAMELESS = {"CANCELLED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL"}
_STALLED_SECONDS = 60
_FRUITLESS_ROUNDS = 3
_DEADLY_ROUNDS = 12  # enough for the driver to find a cell that gets its job killed
_MOST_EXCLUDED_NODES = 64
_SUBMISSIONS_PER_POLL = 20
_SECONDS_AFTER_REFUSAL = 10
# How long a started job may stay in each condition.
_PATIENCE_SECONDS = {"idle": 5, "deserted": 15, "suspended": 45, "starting": 300}


class Roster:
    """Jobs are counted by their tag, so one that a timed-out sbatch queued counts like any other."""

    def __init__(self, site: Site, root: Path, script: str, joined: set[str], excluded: set[str]) -> None:
        self._site, self._root, self._script = site, root, script
        self._joined, self._excluded = joined, excluded
        #: Jobs that this run has seen or made.
        self.known: set[str] = set()
        #: Set by the driver's thread: why the workers of a job are of no use.
        self.refused: dict[str, str] = {}
        #: Whether the next poll is worth making soon.
        self.changing = True
        self._dropped: set[str] = set()
        self._submitted: set[str] = set()
        self._conditions: dict[str, tuple[str, float]] = {}
        self._patience = dict(_PATIENCE_SECONDS)
        self._blind: set[str] = set()
        self._blocks_left = self._fruitless = self._timeouts = self._deaths = 0
        self._failure = ""
        self._refusal: queue.Refusal | None = None
        self._next_submission = 0.0
        self._stalled_since: float | None = None
        self._submitting, self._closed = threading.Lock(), False

    def close(self) -> None:
        """From another thread: submit no more, and let a submission that is under way arrive."""
        self._closed = True
        if self._submitting.acquire(timeout=queue.BRIEF_SECONDS / 2):
            self._submitting.release()

    def drop_earlier_jobs(self) -> None:
        """A killed driver's jobs go. Those that a handover left waiting stay."""
        keep_waiting = queue.within_driver_job(self._root)
        jobs = self._list()
        self._dropped = {job.id for job in jobs if not (keep_waiting and job.state == "PENDING")}
        self._cancel_dropped(jobs)

    def poll(self, needs: Needs) -> News:
        """Raises `Refusal` if SLURM does not answer, and other errors if the campaign cannot go on."""
        if needs.blocks_left != self._blocks_left:
            self._blocks_left = needs.blocks_left
            self._fruitless = self._timeouts = self._deaths = 0
        jobs = self._list()
        if self._closed:
            return News()
        failures = [self._unlisted(jobs), *(self._judge(job) for job in jobs if job.id not in self._dropped)]
        self._fruitless += any(failures)
        live = [job for job in jobs if job.id not in self._dropped]
        wanted = min(self._site.jobs, math.ceil(needs.workers_wanted / self._site.cores))
        live = self._release(live, needs, wanted)
        self._cancel_dropped(jobs)
        self._stop_if_fruitless(needs)
        self.changing = bool(self._dropped & {job.id for job in jobs if job.live})
        if len(live) < wanted:
            self._submit(wanted - len(live))
        else:
            self._refusal = None
        return self._news(live, needs)

    def _list(self) -> list[QueuedJob]:
        jobs = [job for job in queue.campaign_jobs(self._root) if job.role == "worker"]
        self.known = {job.id for job in jobs}
        self._dropped &= self.known
        return jobs

    def _cancel_dropped(self, jobs: list[QueuedJob]) -> None:
        lingering = {job.id for job in jobs if job.state not in {*queue.ENDED, "COMPLETING"}}
        queue.cancel_jobs(self._root, lingering & self._dropped, wait_seconds=0)

    def _unlisted(self, jobs: list[QueuedJob]) -> bool:
        """A site that renames jobs would have us submit more without end."""
        unlisted = self._submitted - {job.id for job in jobs}
        queue.cancel_jobs(self._root, unlisted, wait_seconds=0)
        self._submitted = set()
        if unlisted:
            self._failure = f"squeue does not list job {min(unlisted)} under the name that it was given"
        return bool(unlisted)

    def _judge(self, job: QueuedJob) -> bool:
        """Drop a job that is over, and say whether it counts against the campaign."""
        queue.refuse_if_hopeless(job)
        if job.id not in self.refused and (job.live or job.state == "COMPLETING"):
            return False
        self._dropped.add(job.id)
        if job.id in self.refused:
            self._failure = self.refused[job.id]
            self._exclude(job.node)
            return True
        if job.state == "PENDING":
            self._failure = f"worker jobs are requeued and held (job {job.id}: {job.reason})"
            return True
        if job.state in _BLAMELESS or not job.node:  # SLURM lists some refused submissions as FAILED
            return False
        self._failure = self._describe_end(job)
        self._timeouts += job.state == "TIMEOUT"
        if job.id in self._joined or job.node in self._excluded:  # queued before its node was excluded
            self._deaths += 1
            return False
        if job.node not in self._blind and not present(queue.log_path(self._root, "worker", job.id)):
            self._blind.add(job.node)
            self._exclude(job.node)
            return len(self._blind) > _MOST_EXCLUDED_NODES // 4
        self._exclude(job.node)
        return True

    def _exclude(self, node: str) -> None:
        if len(self._excluded) >= _MOST_EXCLUDED_NODES:
            self._excluded.clear()
        self._excluded.update(filter(None, [node]))

    def _describe_end(self, job: QueuedJob) -> str:
        log = queue.log_path(self._root, "worker", job.id)
        advice = {"TIMEOUT": "; raise walltime", "OUT_OF_MEMORY": "; raise memory"}.get(job.state, "")
        ending = (
            f"worker jobs end without finishing a block (job {job.id} on {job.node}: {job.state}){advice}"
        )
        return (
            f"{ending}. The end of {log}:\n{log_tail(log)}" if present(log) else f"{ending}, and leave no log"
        )

    def _release(self, live: list[QueuedJob], needs: Needs, wanted: int) -> list[QueuedJob]:
        """Drop the jobs that are frozen, and those beyond `wanted` that do nothing. Return the others."""
        overdue = self._overdue(live, needs)
        for job in live:
            if overdue.get(job.id, "idle") != "idle":
                self._dropped.add(job.id)
            if overdue.get(job.id) == "starting":
                self._failure = f"no worker joined in time: {self._describe_end(job)}"
        if "starting" in overdue.values():
            self._fruitless += 1
            self._patience["starting"] *= 2
        live = [job for job in live if job.id not in self._dropped]
        spare = [job for job in live if job.id in overdue]
        spare += sorted((job for job in live if job.state == "PENDING"), key=lambda job: int(job.id))
        self._dropped.update(job.id for job in spare[::-1][: max(0, len(live) - wanted)])
        return [job for job in live if job.id not in self._dropped]

    def _overdue(self, live: list[QueuedJob], needs: Needs) -> dict[str, str]:
        """The condition of each job that has been in it for too long."""
        staffed = {worker.job for worker in needs.workers}
        busy = {worker.job for worker in needs.workers if worker.running or worker.queued}
        now, earlier, self._conditions = time.monotonic(), self._conditions, {}
        for job in live:
            if job.state in ("SUSPENDED", "STOPPED"):
                condition = "suspended"
            elif job.state != "RUNNING" or job.id in busy:
                condition = "in order"
            elif job.id in staffed:
                condition = "idle"
            else:
                condition = "deserted" if job.id in self._joined else "starting"
            if job.state == "PENDING":  # it may have been requeued, and then has to join again
                self._joined.discard(job.id)
            before, since = earlier.get(job.id, ("", now))
            if before == "starting" and job.id in staffed:  # now we know how long a start takes here
                self._patience["starting"] = round(90 + 3 * (now - since))
            self._conditions[job.id] = condition, since if before == condition else now
        return {
            number: condition
            for number, (condition, since) in self._conditions.items()
            if now - since > self._patience.get(condition, math.inf)
        }

    def _stop_if_fruitless(self, needs: Needs) -> None:
        useful = any(worker.job not in self.refused for worker in needs.workers)
        timed_out = self._timeouts > _FRUITLESS_ROUNDS * self._site.jobs
        dying = self._deaths > _DEADLY_ROUNDS * self._site.jobs
        if timed_out or dying or (self._fruitless > _FRUITLESS_ROUNDS and not useful):
            raise RunError("; ".join(filter(None, [self._describe_blind(), self._failure])))

    def _describe_blind(self) -> str:
        return f"{', '.join(sorted(self._blind)[:16])} cannot see {self._root}" if self._blind else ""

    def _submit(self, count: int) -> None:
        if time.monotonic() < self._next_submission:
            return
        self.changing, self._refusal = True, None
        try:
            for _ in range(min(count, _SUBMISSIONS_PER_POLL)):
                with self._submitting:
                    if self._closed:
                        return
                    number = queue.sbatch(
                        self._site, self._root, "worker", self._script, exclude=self._excluded
                    )
                self._submitted.add(number)
                self.known = self.known | {number}
        except queue.Refusal as refusal:  # the job may be queued all the same, so the next poll looks first
            if self._excluded and not refusal.passing:  # no node is left, so all get another chance
                self._excluded.clear()
                if not self._joined:
                    return
            self._refusal = refusal
            self._next_submission = time.monotonic() + _SECONDS_AFTER_REFUSAL

    def _news(self, live: list[QueuedJob], needs: Needs) -> News:
        notes = [describe_queue(live), f"SLURM says: {self._refusal}" if self._refusal else ""]
        if self._excluded:
            notes.append(f"excluded {', '.join(sorted(self._excluded)[:16])}")
        note = "; ".join(filter(None, [*notes, self._describe_blind()]))
        at_work = any(job.state != "PENDING" for job in live)
        waiting = not at_work and self._waits_its_turn(live)
        if at_work or waiting or needs.workers or self._submitted:
            self._stalled_since = None
        elif self._stalled_since is None:
            self._stalled_since = time.monotonic()
        elif time.monotonic() - self._stalled_since > _STALLED_SECONDS:
            limited = any(_LIMIT_ON_USER.search(job.reason) for job in live)
            advice = "; if the driver fills your only slot, use `farm run --site`" if limited else ""
            raise RunError(f"no worker job can start: {note}{advice}")
        return News(note, waiting)

    def _waits_its_turn(self, pending: list[QueuedJob]) -> bool:
        if (self._refusal and self._refusal.passing) or any(_ITS_TURN.search(job.reason) for job in pending):
            return True
        limited = any(_LIMIT_ON_USER.search(job.reason) for job in pending)
        return limited and queue.user_has_other_jobs(self._root)
