"""The compiled fits of the preset "ziparo" beside lmfit's."""

import numpy as np

from farm.spectra.ziparo.detection import judge
from tests.spectra.campaigns import random_cells
from tests.spectra.ziparo.reference import lmfit_measurements, make_job
from validation.harness import arguments, write_table


def compare(count):
    """The share of verdicts that agree, and how often either side finds a χ² lower by more than 1."""
    job, cells = make_job(), random_cells(count)
    spectrograph, measured = job.spectrograph, job.compute(cells)
    lines = spectrograph.lines(cells, measured)
    spectra, fits = spectrograph.spectra(cells.seeds, lines), spectrograph.fits(cells.seeds, lines)
    references = [
        lmfit_measurements(
            flux, sigma_dyn, [x for amplitude, sigma in truth for x in (amplitude, 0, 40 * sigma)]
        )
        for flux, sigma_dyn, truth in zip(
            spectra, measured["sigma_dyn_kms"], lines.transpose(2, 0, 1), strict=True
        )
    ]
    reference = {name: np.array([row[name] for row in references]) for name in references[0]}
    detected = judge(measured, job.settings.selection).detected
    row = {
        "spectra": count,
        "detected": detected.mean(),
        "verdicts agree": np.mean(detected == reference["detected"]),
    }
    for model in ("single", "double"):
        theirs = reference[f"chi2_{model}"]
        excess = (np.sum(spectra**2, axis=1) - fits[f"{model}_gain"] - theirs) / np.maximum(1, 1e-3 * theirs)
        row |= {
            f"{model}: lmfit better": np.mean(excess > 1),
            f"{model}: kernel better": np.mean(excess < -1),
        }
    return row


if __name__ == "__main__":
    out = arguments(__doc__).out
    write_table(out / "ziparo_fits.md", [compare(2000)])
