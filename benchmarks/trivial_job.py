"""A job that costs nothing, so that only the engine is measured."""

import time

import numpy as np

import farm


class TrivialSettings(farm.JobSettings):
    blocks: int
    sleep: float = 0


class Trivial(farm.Job[TrivialSettings]):
    Settings = TrivialSettings

    def cubes(self):
        # The claimed cost makes each cell a block of its own.
        axis, variable = farm.Axis("n", range(self.settings.blocks)), farm.Variable("value", "1", "zero")
        return [farm.Cube((axis,), (variable,), seconds_per_cell=100)]

    def compute(self, cells):
        time.sleep(self.settings.sleep)
        return {"value": np.zeros(len(cells))}
