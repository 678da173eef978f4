"""A job of your own: how much does a flux limit bias the mean black-hole mass (Lauer et al. 2007)?

farm run jobs/custom_job.toml
"""

import numpy as np
import xarray as xr
from pydantic import Field

import farm


class LauerSettings(farm.JobSettings):
    scatter: farm.AxisValues = Field([0.3, 0.6, 0.9], description="Intrinsic scatter of log M_BH, dex")
    surveys: int = Field(200, ge=1, description="Mock surveys for each scatter")
    galaxies: int = Field(2000, ge=1, description="Galaxies in each survey")
    limit: float = Field(0.5, description="Least detectable log M_BH above the relation, dex")


class LauerBias(farm.Job[LauerSettings]):
    Settings = LauerSettings
    axis_settings = ("scatter", "surveys")  # these may grow without recomputing

    def cubes(self):
        axes = (
            farm.Axis("scatter", self.settings.scatter, "dex", "intrinsic scatter"),
            farm.Axis("survey", range(self.settings.surveys), "1", "mock survey"),
        )
        bias = farm.Variable("bias", "dex", "mean offset of the detected black holes")
        return [farm.Cube(axes, (bias,), seconds_per_cell=3e-5 + 1e-8 * self.settings.galaxies)]

    def compute(self, cells):
        bias = np.empty(len(cells))
        for cell, scatter in enumerate(cells.coords["scatter"]):
            offsets = cells.rng(cell).normal(0, scatter, self.settings.galaxies)
            detected = offsets[offsets > self.settings.limit]
            if not detected.size:
                raise ValueError("the survey detects nothing")  # fails this cell alone
            bias[cell] = detected.mean()
        return {"bias": bias}

    def reduce(self, results):
        mean = results.dataset().bias.mean("survey", keep_attrs=True)  # pending and failed cells are NaN
        return {"mean": xr.Dataset({"bias": mean})}
