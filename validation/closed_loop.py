"""From spectra to the relation: surveys of 1,500 independent mocks, through a census and `fit-relation`.

All surveys share one census of the galaxies without black holes, and so its completeness. Each draws its own
black holes, whose hosts are observed and measured again, and its own errors of stellar mass.
"""

import numpy as np
import xarray as xr

import farm
from farm.store.writer import writing
from tests.census import universe
from tests.census.universe import MASS_ERROR, TRUTH
from validation.harness import arguments, write_table

GALAXIES = 1500
#: Enough of a census for its catalogue.
BARE = {"grid": {"log_luminosity": [36], "fwhm_kms": [2000]}, "realizations": 1, "controls": 20}
LINES = {
    "Gaussian": ({}, 40),
    "exponential wings": ({"exponential": True}, 8),
    "those, and absorption in 30%": ({"exponential": True, "absorbed": 0.3}, 8),
}


class Surveys:
    def __init__(self, folder, workers=None):
        rng = np.random.default_rng(0)
        self.folder, self.hosts = folder, list(universe.targets(rng, GALAXIES))
        job = universe.write(folder / "hosts", self.hosts, rng)
        self.store = farm.run(job, folder / "hosts.zarr", workers=workers, quiet=True).store
        self.groups = {
            name: farm.Store.open(self.store).reduction(name) for name in ("catalogue", "completeness")
        }

    def fit(self, seed, **lines):
        """One survey's fit, and its number of detections."""
        rng, name = np.random.default_rng([1, seed]), f"{seed}-{'-'.join(lines)}"
        job = universe.write(self.folder / name, universe.activated(self.hosts, rng, **lines), rng) | BARE
        active = farm.Store.open(farm.run(job, self.folder / f"{name}.zarr", workers=0, quiet=True).store)
        found, quiet = active.reduction("catalogue"), self.groups["catalogue"]
        catalogue = xr.concat([found, quiet.drop_sel(spectrum=found.spectrum)], "spectrum").sel(
            spectrum=quiet.spectrum
        )
        catalogue["log_mstar"][:] = rng.normal([host.log_mstar for host in self.hosts], MASS_ERROR)
        completeness = self.groups["completeness"].assign_attrs(active.reduction("completeness").attrs)
        with writing(self.store) as writer:
            writer.replace_reductions({"catalogue": catalogue, "completeness": completeness}, None)
        return farm.fit_relation(self.store), int(catalogue.detected.sum())

    def recovery(self, count, **lines):
        """For each parameter: its mean error, its mean quoted error, and the rms of their ratio."""
        fits, detections = zip(*(self.fit(seed, **lines) for seed in range(count)), strict=True)
        for name, truth in TRUTH.items():
            points = np.array([fit.posterior.percentiles[name] for fit in fits])
            low, middle, high = (np.log10(points / truth) if name == "p_ac" else points - truth).T
            quoted = np.where(middle > 0, middle - low, high - middle)  # on the truth's side
            yield {
                "parameter": "log p_ac" if name == "p_ac" else name,
                "surveys": count,
                "detections": np.mean(detections),
                "bias": middle.mean(),
                "quoted error": np.mean(high - low) / 2,
                "rms of error over quoted": np.sqrt(np.mean((middle / quoted) ** 2)),
            }


def main():
    args = arguments(__doc__)
    (folder := args.out / "closed-loop").mkdir(exist_ok=True)
    surveys = Surveys(folder, args.workers)
    rows = [
        {"lines": name} | row
        for name, (lines, count) in LINES.items()
        for row in surveys.recovery(count, **lines)
    ]
    write_table(args.out / "closed_loop.md", rows)


if __name__ == "__main__":
    main()
