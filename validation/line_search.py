"""False detections and completeness of the search, on mocks that share no code with it and on real noise.

The real files are those of `FARM_REFERENCE_DATA`/spectra/known, and are left out if that is not set.
"""

import os
from pathlib import Path

import numpy as np

from farm.inputs.spectrum import read_spectrum
from farm.spectra.observation import observe
from farm.spectra.rule import judge, measurements
from farm.spectra.search.channels import search
from farm.spectra.search.fitted import Searched
from farm.spectra.settings import SpectrumSettings
from tests.spectra.observed import star_forming
from tests.spectra.real import index, planted_narrow_lines
from tests.spectra.reference import Reference, starting_values
from validation.harness import arguments, write_table

SETTINGS = SpectrumSettings()


def outflow(rng, **given):
    wind = (rng.uniform(0.1, 0.5), rng.uniform(-300, 50), rng.uniform(400, 1300))
    galaxy = star_forming(rng, outflow=wind, **given)
    galaxy.halpha_outflow = min(rng.uniform(0.5, 1.5), 0.5 / wind[0])
    return galaxy, galaxy.observed(rng)


def plain(rng, scale=1, correlation=0, **given):
    galaxy = star_forming(rng, **given)
    return galaxy, galaxy.observed(rng, scale, correlation)


def spiked(rng):
    galaxy, flux = plain(rng)
    start, count = galaxy.channel(rng.uniform(-3000, 3000)), rng.integers(1, 4)
    flux[start : start + count] += 10 ** rng.uniform(0.5, 2) * rng.uniform(0.5, 1, count)
    return galaxy, flux


def massive(rng):
    return plain(rng, sigma=rng.uniform(150, 350), nii=rng.uniform(0.3, 1.2), z=4.0)


def broad(rng, snr, fwhm, **given):
    galaxy = star_forming(rng, flux=10 ** rng.uniform(3.4, 4.4), **given)
    galaxy.with_snr(rng.uniform(*snr), rng.uniform(*fwhm), rng.normal(0, 100))
    return galaxy, galaxy.observed(rng)


#: Each makes a galaxy and its flux. None has a broad line.
DECOYS = {
    "Outflows, [O III] in range": outflow,
    "Outflows, no [O III]": lambda rng: outflow(rng, z=4.0),
    "Correlation 0.25, errors 15% too small": lambda rng: plain(rng, 1 / 0.85, 0.25),
    "Spikes of 1–3 channels": spiked,
    "The prism": lambda rng: plain(rng, disperser="PRISM", flux=10 ** rng.uniform(4.3, 6.3)),
    "Massive hosts: σ of 150–350 km/s, strong [N II], no [O III]": massive,
}
#: The signal-to-noise ratios and FWHMs of broad lines, and the share that has to be found.
LINES = {
    "S/N 20–60, FWHM 1,500–5,000": ((20, 60), (1500, 5000), 0.95),
    "S/N 10–12, FWHM 1,500–5,000": ((10, 12), (1500, 5000), 0.7),
    "S/N 30–100, FWHM 1,200–1,500": ((30, 100), (1200, 1500), 0.9),
}


def searched(make, count, seed=0):
    """The galaxies of `make`, which share their channels, and what the search measures on them."""
    rng = np.random.default_rng(seed)
    galaxies, fluxes = zip(*(make(rng) for _ in range(count)), strict=True)
    z = galaxies[0].z
    channels = observe(read_spectrum(galaxies[0].table(), z), z, SETTINGS).channels
    return galaxies, measurements(search(channels, np.array(fluxes)[:, channels.needed]), 1.0)


def detected_share(make, count):
    return float(judge(searched(make, count)[1], SETTINGS.selection).detected.mean())


def line_share(name, count, **given):
    return detected_share(lambda rng: broad(rng, *LINES[name][:2], **given), count)


def marginal(rng):
    """A line near the threshold, or none; a third have outflows, and half have no [O III]."""
    z = rng.choice([4.0, 5.5])
    galaxy = (outflow if rng.random() < 1 / 3 else plain)(rng, flux=10 ** rng.uniform(3.4, 4.6), z=z)[0]
    return galaxy.with_snr(rng.uniform(0, 30), 10 ** rng.uniform(2.9, 3.7), rng.normal(0, 100))


def agreement(count):
    """The share of verdicts on which the search and the lmfit reference agree, and the share detected."""
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(count):
        galaxy = marginal(rng)
        seen = observe(read_spectrum(galaxy.table(galaxy.observed(rng)), galaxy.z), galaxy.z, SETTINGS)
        found = Searched.of(seen.channels, seen.flux)
        ours = judge(measurements(found.found, 1.0), SETTINGS.selection).detected[0]
        verdicts.append((ours, Reference(found).detected(starting_values(galaxy))))
    ours, theirs = np.transpose(verdicts)
    return float(np.mean(ours == theirs)), float(ours.mean())


def planted_in_real_noise(folder, per_file):
    """Whether each narrow line, planted at a line-free wavelength of a real file, is called broad."""
    rng = np.random.default_rng(0)
    return [fit.detected for row in index(folder) for fit in planted_narrow_lines(row, rng, per_file)]


def main():
    out = arguments(__doc__).out
    rows = [
        {"mocks": name, "called broad": f"{detected_share(make, 1000):.1%}"} for name, make in DECOYS.items()
    ]
    if folder := os.environ.get("FARM_REFERENCE_DATA"):
        verdicts = planted_in_real_noise(Path(folder), 30)
        rows.append(
            {
                "mocks": f"{len(verdicts)} narrow lines in real noise",
                "called broad": f"{np.mean(verdicts):.1%}",
            }
        )
    write_table(out / "search_false.md", rows)
    setups = {"G395M": {}, "G395H": {"disperser": "G395H"}, "G395M, no [O III]": {"z": 4.0}}
    rows = [
        {"lines": name} | {setup: f"{line_share(name, 500, **given):.1%}" for setup, given in setups.items()}
        for name in LINES
    ]
    write_table(out / "search_found.md", rows)
    write_table(
        out / "search_lmfit.md", [dict(zip(("verdicts agree", "detected"), agreement(200), strict=True))]
    )


if __name__ == "__main__":
    main()
