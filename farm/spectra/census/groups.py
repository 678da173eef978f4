"""A census's two groups under a rule: `catalogue` and `completeness`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from farm.job import DONE, FAILED, Arrays, Cube, Results, decoded, described
from farm.spectra import result
from farm.spectra.census import record
from farm.spectra.census.injection import SKIPPED, TYPICAL_FWHM_KMS
from farm.spectra.census.parent import Parent
from farm.spectra.census.settings import CensusSettings
from farm.spectra.completeness import Completeness
from farm.spectra.rule import MEASURED, MEASUREMENTS, VERDICTS, judge
from farm.spectra.selection import count
from farm.spectra.settings import Rule

UNUSABLE = "unusable"
_QUOTED_MASSES = {6.0: "⁶", 7.0: "⁷", 8.0: "⁸", 9.0: "⁹"}
#: So many tell the shape of a survey's lines.
_LEAST_DETECTIONS = 5
_SHOWN_MEASUREMENTS = ("delta_bic", "broad_snr", "broad_fwhm_fit_kms", "outflow_fwhm_kms")
#: Flags about a detected line's profile, which mean nothing under a rule that rejects the line.
_PROFILE_FLAGS = (result.ELECTRON_SCATTERING, result.WIDER_THAN_WINDOW)
#: Zarr takes a slash for a folder. Table readers take these wide forms for the plain ones.
_SLASHES = str.maketrans("/\\", "／＼")


def census_groups(
    results: Results, cubes: Sequence[Cube], parent: Parent, settings: CensusSettings
) -> dict[str, xr.Dataset]:
    """Both groups. `cubes` are the root, `spectra` and `controls`."""
    root, spectra, controls = cubes
    cells = _whole(results, spectra)
    completeness = _completeness(results, root, controls, cells["usable"], settings.selection)
    catalogue = _catalogue(cells, parent, settings.selection, completeness)
    attrs = settings.selection.model_dump(exclude_none=True) | {"preset": settings.preset or "none"}
    ratios = _fit_ratios(cells, catalogue) if settings.profile == "gaussian" else {}
    return {
        "catalogue": catalogue.assign_attrs(attrs),
        "completeness": completeness.assign_attrs(attrs | ratios, profile=settings.profile),
    }


def headline(groups: Mapping[str, xr.Dataset]) -> dict[str, Any]:
    """The counts, and the median depth, as JSON values."""
    catalogue = groups["catalogue"]
    usable, depths = catalogue.usable.values, catalogue.depth.values
    return {
        "galaxies": int(usable.sum()),
        **{verdict: int((catalogue.verdict == verdict).sum()) for verdict in (*VERDICTS[::-1], UNUSABLE)},
        "false_expected": round(float(groups["completeness"].false_positive.sum()), 2),
        "median_depth": round(float(np.nanmedian(depths)), 2) if np.isfinite(depths).any() else None,
    }


def in_words(groups: Mapping[str, xr.Dataset]) -> str:
    """The count and the survey's completeness."""
    counts, survey = headline(groups), Completeness(groups["completeness"]).like_detections()
    sentences = [f"Broad Hα is detected in {counts['broad']:,} of {counts['galaxies']:,} galaxies"]
    if survey.names:
        sentences[0] += f", where {counts['false_expected']:.1f} false detections are expected"
        shares = (
            f"{survey.against_mass(mass):.0%} at 10{power} M☉" for mass, power in _QUOTED_MASSES.items()
        )
        sentences.append(
            f"The survey's completeness to active black holes is {', '.join(shares)}, "
            "for log Eddington ratios of −1 ± 0.4 and lines shaped like those detected"
        )
    if counts["median_depth"] is not None:
        sentences.append(
            f"The median spectrum finds half of all lines of {TYPICAL_FWHM_KMS:,.0f} km/s at "
            f"{10 ** counts['median_depth']:.1e} erg/s"
        )
    if counts[UNUSABLE]:
        sentences.append(f"Left out, for want of a usable spectrum: {counts[UNUSABLE]:,} more")
    return ". ".join(sentences) + "."


def _whole(results: Results, spectra: Cube) -> Arrays:
    """The small variables of every galaxy, and `status`."""
    names = [variable.name for variable in record.SUMMARY]
    tiles = [tile.values for tile in results.tiles(*names, cube=spectra.name)]
    return {name: np.concatenate([values[name] for values in tiles]) for name in tiles[0]}


def _completeness(results: Results, root: Cube, controls: Cube, usable: np.ndarray, rule: Rule) -> xr.Dataset:
    # The smallest types, since there are 600 grid points to each of many thousands of galaxies.
    found, done, planted = (np.zeros(root.shape[:-1], np.int16) for _ in range(3))
    for tile in results.tiles(*MEASUREMENTS, SKIPPED.name):
        values, nodes = tile.values, tile.where[:-1]
        finished = values["status"] == DONE
        found[nodes] += np.count_nonzero(judge(values, rule).detected & finished, axis=-1)
        done[nodes] += np.count_nonzero(finished, axis=-1)
        planted[nodes] += np.count_nonzero(finished & ~values[SKIPPED.name], axis=-1)

    trials = count(results, controls, MEASUREMENTS, lambda values: judge(values, rule).detected)
    with np.errstate(invalid="ignore"):
        false_positive = np.where(usable, trials["n_detected"] / trials["n_done"], np.nan)
        p_detect = np.divide(found, done, dtype=np.float32)
    np.copyto(p_detect, false_positive[:, None, None], where=(planted == 0) & (done > 0), casting="same_kind")
    p_detect[~usable] = np.nan

    coords = {
        axis.name: described(axis.name, axis.values, axis.units, axis.long_name) for axis in root.axes[:-1]
    }
    grid = tuple(coords)
    variables = {
        "p_detect": described(grid, p_detect, "1", "probability of a detection, false positives included"),
        "n_planted": described(grid, planted, "1", "lines that were really planted"),
        "skipped": described(grid, planted < done, "1", "whether the verdict is certain under every preset"),
        "false_positive": described(grid[0], false_positive, "1", "probability of a detection with no line"),
        "n_control": described(grid[0], trials["n_done"] * usable, "1", "trials behind false_positive"),
    }
    return xr.Dataset(variables, coords)


def _catalogue(cells: Arrays, parent: Parent, rule: Rule, completeness: xr.Dataset) -> xr.Dataset:
    usable, verdict = cells["usable"], judge(cells, rule)
    detected = usable & verdict.detected
    rows = np.array([places[at] for places, at in zip(parent.places.values(), cells["chosen"], strict=True)])
    reasons = np.select(
        [cells["status"] == DONE, cells["status"] == FAILED],
        [np.array(decoded(cells["reason"])), "its measurement failed; `farm status` says why"],
        "not measured yet",
    )
    columns = {
        "verdict": (np.where(usable, np.array(VERDICTS)[verdict.code], UNUSABLE), "1", "what the rule says"),
        "detected": (detected, "1", "whether the verdict is broad"),
        "usable": (usable, "1", "whether it is in the parent sample"),
        "z": (parent.arrays["z"][rows], "1", "redshift"),
        **_lines(cells, detected),
        "profile": (np.where(detected, decoded(cells["profile"]), ""), "1", "the line's best profile"),
        "flags": (_flags(cells, detected), "1", "doubts, as fit-spectrum names them"),
        "noise": (cells["noise"], record.FLUX_UNITS, "true noise near Hα, in a 40 km/s channel"),
        "depth": (
            Completeness.depths(completeness, TYPICAL_FWHM_KMS),
            "dex(erg / s)",
            f"log10 luminosity at which half of all lines of {TYPICAL_FWHM_KMS:,.0f} km/s are found",
        ),
        **{v.name: (cells[v.name], v.units, v.long_name) for v in MEASURED if v.name in _SHOWN_MEASUREMENTS},
        "file": (parent.arrays["path"][rows], "1", "the galaxy's most sensitive spectrum"),
        "reason": (reasons, "1", "why any of its files were left out"),
    }
    taken = {"name", "spectrum", "zarr.json", *columns}
    for heading, values in parent.carried(rows):
        name = heading.translate(_SLASHES)[:80]
        # An error beside one of our own columns would be read as ours.
        while name.lower() in taken or re.match(rf"\.|__|({'|'.join(record.LINE)})_", name):
            name = f"table_{name}"
        taken.add(name.lower())
        columns[name] = (values, "1", f"the parent table's {heading}")
    variables = {name: described("spectrum", *column) for name, column in columns.items()}
    return xr.Dataset(variables, {"spectrum": completeness.spectrum})


def _fit_ratios(cells: Arrays, catalogue: xr.Dataset) -> dict[str, float]:
    """The width and luminosity of the search's Gaussian over the whole profile's, in the median detection."""
    profiled = np.isfinite(catalogue.log_mbh.values)
    if profiled.sum() < _LEAST_DETECTIONS:
        return {}
    ratios = {
        "fit_width_ratio": cells["broad_fwhm_fit_kms"] / catalogue.fwhm_kms.values,
        "fit_luminosity_ratio": cells["broad_luminosity_fit"] / 10**catalogue.log_luminosity.values,
    }
    return {name: float(np.median(values[profiled])) for name, values in ratios.items()}


def _lines(cells: Arrays, detected: np.ndarray) -> dict[str, tuple[np.ndarray, str, str]]:
    """The luminosity, width and mass of each detection, with their errors."""
    # Where no profile could be fitted there is no mass, and the search's own Gaussian gives the rest.
    with np.errstate(all="ignore"):
        spread = np.exp(np.outer(1 / cells["broad_snr"], [-1, 0, 1]))
        searched = {
            "log_luminosity": np.log10(cells["broad_luminosity_fit"][:, None] * spread),
            "fwhm_kms": cells["broad_fwhm_fit_kms"][:, None] * spread,
        }
    columns = {}
    for name, (_, units, meaning) in record.LINE.items():
        points = np.where(np.isnan(cells[name]), searched.get(name, np.nan), cells[name])
        low, middle, high = np.where(detected, points.T, np.nan)
        error_units = "dex" if units.startswith("dex") else units
        columns[name] = (middle, units, meaning)
        columns[f"{name}_err_lo"] = (middle - low, error_units, f"lower error of {name}")
        columns[f"{name}_err_hi"] = (high - middle, error_units, f"upper error of {name}")
    return columns


def _flags(cells: Arrays, detected: np.ndarray) -> np.ndarray:
    bits = np.where(detected, cells["flags_if_detected"], cells["flags"])
    texts = [
        " ".join(
            flag
            for place, flag in enumerate(result.FLAGS)
            if each >> place & 1 and (found or flag not in _PROFILE_FLAGS)
        )
        for each, found in zip(bits.tolist(), detected.tolist(), strict=True)
    ]
    return np.array(texts)
