"""Campaigns on three hosts with cached look-ups, each under a seeded mix of faults that may overlap."""

import random
import time
from contextlib import suppress

import psutil
import pytest

from tests.command import FARM
from tests.engine.toy import assert_same_store, done_cells, run_toy, toy, wait_until
from tests.slurm.cluster import campaign, finish, wait_for_progress

pytestmark = pytest.mark.validate

FAULTS = ["cancel", "suspend", "requeue", "pull_cable", "stop_controller", "kill_driver", "grow"]
GROWTH = [{"x": [0.5, 1, 2, 3]}, {"draws": 230}]


class Ordeal:
    def __init__(self, slurm, folder, rng):
        self.slurm, self.folder, self.rng = slurm, folder, rng
        self.cached, self.disk = slurm.share(folder)
        self.size, self.remedies, self.driver = {"draws": 200}, [], None
        self.submitted = rng.random() < 0.5
        self.site = {"cores": rng.choice([1, 2]), "driver_walltime": rng.choice(["00:02:00", "00:30:00"])}
        # Cells are slow until that file exists, so that every fault meets a campaign at work.
        self.env = {"TOY_SLEEP": "0.6", "TOY_HURRY": str(folder / "hurry")}

    def start(self, resuming=False):
        words, self.store = campaign(self.folder, toy(**self.size), self.cached, **self.site)
        words = [self.store, *words[3:]] if resuming else words
        if self.submitted:
            self.slurm.farm("submit", *words, env=self.env)
        else:
            self.driver = self.slurm.start(*FARM, "resume" if resuming else "run", *words, env=self.env)

    def running(self, role):
        return wait_until(lambda: self.slurm.jobs(self.store, role, "RUNNING"), 900, pause=1)

    def victim(self, role):
        """It needs a running job, which faults still in force may prevent."""
        if not self.slurm.jobs(self.store, role, "RUNNING"):
            self.heal()
        return self.rng.choice(self.running(role))

    def try_to(self, *words):
        """The job may have ended meanwhile."""
        self.slurm.start(*words).communicate()

    def heal(self):
        while self.remedies:
            self.remedies.pop()()

    def cancel(self):
        self.try_to("scancel", self.victim("worker"))

    def suspend(self):
        job = self.victim("")
        is_driver = job in self.slurm.jobs(self.store, "driver")
        self.try_to("scontrol", "suspend", job)
        if is_driver:
            time.sleep(self.rng.uniform(5, 40))
            self.try_to("scontrol", "resume", job)
        elif self.rng.random() < 0.5:  # the others stay suspended for ever
            self.remedies.append(lambda: self.try_to("scontrol", "resume", job))

    def requeue(self):
        self.try_to("scontrol", "requeue", self.victim(""))

    def pull_cable(self):
        host = self.rng.choice(["login", "node1", "node2"])
        self.slurm.control("link", host, "down")
        self.remedies.append(lambda: self.slurm.control("link", host, "up"))
        time.sleep(self.rng.uniform(5, 70))

    def stop_controller(self):
        self.slurm.control("daemon", "slurmctld", "stop")
        time.sleep(self.rng.uniform(5, 50))
        self.slurm.control("daemon", "slurmctld", "start")

    def kill_driver(self):
        self.heal()
        if self.submitted:
            wait_until(self.kill_driver_job, 900, pause=1)
        else:
            assert self.driver.poll() is None, self.driver.communicate()
            self.driver.kill()
        self.start(resuming=True)

    def kill_driver_job(self):
        job = self.running("driver")[0]
        for process in self.slurm.processes(job):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_until(lambda: job not in self.slurm.jobs(self.store, states="RUNNING,COMPLETING"), 900, pause=1)
        return not self.slurm.jobs(self.store, "driver")  # or it had a successor already

    def grow(self):
        self.heal()
        wait_for_progress(self.disk / "s", 900)  # by itself, or the new start would be help
        self.slurm.farm("cancel", self.store)
        if not self.submitted:
            assert "farm cancel" in finish(self.driver, status=1)
        self.size |= self.rng.choice(GROWTH)
        self.start()


@pytest.mark.parametrize("seed", range(30))
def test_a_campaign_survives_any_mix_of_faults(own, tmp_path, seed):
    rng = random.Random(seed)
    faults = rng.sample(FAULTS, rng.randint(3, 5))
    ordeal = Ordeal(own, tmp_path, rng)
    ordeal.start()
    wait_for_progress(store := ordeal.disk / "s", 900)
    for fault in faults:
        print(time.strftime("%X"), fault, "at", done_cells(store), "cells")
        assert done_cells(store) < 1200
        getattr(ordeal, fault)()
        time.sleep(rng.uniform(1, 12))
    ordeal.heal()
    (tmp_path / "hurry").touch()
    if not ordeal.submitted:
        finish(ordeal.driver, seconds=1200)
    own.wait_for_empty_queue(ordeal.store, seconds=1200)
    assert not list(ordeal.disk.glob(".farm*"))
    assert own.farm("verify", ordeal.store, host="node1")["ok"]
    assert_same_store(store, run_toy(tmp_path / "undisturbed", **ordeal.size).store)
