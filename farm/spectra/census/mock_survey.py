"""Writes a survey whose truth is known: spectra, a parent table and the job file of its census."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from astropy.io import fits
from pydantic import Field, model_validator

from farm.cosmology import Cosmology
from farm.errors import InputError
from farm.inputs.tables.reader import MAX_ROWS
from farm.inputs.tables.writer import write_table
from farm.job import Arrays, Cells
from farm.published import PUBLISHED, Relation
from farm.settings import Settings, layered, resolve, within
from farm.spectra import physics
from farm.spectra.lines import HALPHA_ANGSTROM
from farm.spectra.mock import Spectrograph
from farm.spectra.resolution import disperser
from farm.spectra.settings import NOISE_RANGE, Agn, BroadLineSettings, Disperser, Host, Instrument, Spread
from farm.spectra.sources import draw_sources

_JOB = 'kind = "line-census"\nseed = {seed}\nspectra = "parent.csv"\n'
_FLUX_UNIT = 1e-20
_LOCAL = PUBLISHED["rv15"]
#: Where a survey's galaxies differ from a `broad-line` job's.
_HOST = {"sfr": [1.0, 50.0], "nii_ratio": [0.0, 0.3], "outflow_fraction": 0.25}
_AGN = {"eddington_distribution": "log-normal"}


class MockSurveySettings(Settings):
    """The galaxies, their black holes and how they are observed."""

    galaxies: int = Field(1500, ge=1, le=MAX_ROWS, description="Galaxies, each with one spectrum")
    seed: int = Field(1, ge=0, lt=2**63, description="Fixes all random numbers")
    relation: str = Field("rv15", description="The published relation that gives norm, slope and scatter")
    norm: float = Field(_LOCAL.norm, ge=0, le=12, description="log M_BH at log M★ = 9")
    slope: float = Field(_LOCAL.slope, ge=-3, le=3, description="Slope of log M_BH with log M★")
    scatter: float = Field(_LOCAL.scatter, ge=0, le=3, description="Vertical scatter about the relation, dex")
    p_ac: float = Field(0.1, ge=0, le=1, description="Share of galaxies with a broad-line AGN")
    virial_scatter: float = Field(0.35, ge=0, le=2, description="Scatter of virial about true masses, dex")
    log_mstar_mean: float = Field(9.2, ge=6, le=12, description="Mean of the normal log M★, M☉")
    log_mstar_sigma: float = Field(0.7, ge=0, le=2, description="Its standard deviation, dex")
    log_mstar_err: float = Field(0.2, ge=0, le=2, description="Error of the table's log M★, dex")
    disperser: Disperser = Field("G395M", description="NIRSpec's")
    z: Annotated[Spread, within(0.01, 30, "give redshifts")] = Field(
        [4.0, 6.5], description="Range of the redshift, drawn uniformly"
    )
    noise: Annotated[Spread, within(*NOISE_RANGE, "give the rms in erg/s/cm²/Å")] = Field(
        [4e-21, 2e-20], description="Range of the depth, as fit-spectrum prints it, drawn log-uniformly"
    )
    host: Host = Field(
        Host.model_validate(_HOST), description="The galaxy and its narrow lines, as in a broad-line job"
    )
    agn: Agn = Field(Agn.model_validate(_AGN), description="The black hole and its broad line, likewise")
    cosmology: Cosmology = Field(Cosmology(), description="Turns luminosity into flux")

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        if (name := str(given.get("relation", "rv15"))) not in PUBLISHED:
            raise ValueError(f"unknown relation {name!r}; choose {', '.join(PUBLISHED)}")
        numbers = {key: getattr(PUBLISHED[name], key) for key in ("norm", "slope", "scatter")}
        if np.isnan(numbers["scatter"]) and "scatter" not in given:
            raise ValueError(f"{name} has no published scatter; give one")
        return super().completed(layered(numbers | {"host": _HOST, "agn": _AGN}, given))

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        if self.agn.eddington_distribution != "log-normal":
            raise ValueError('a mock survey needs agn.eddington_distribution = "log-normal"')
        low, high = disperser(self.disperser).wave_angstrom[[0, -1]] / HALPHA_ANGSTROM * [1.01, 0.99] - 1
        if not low <= self.z[0] <= self.z[1] <= high:
            raise ValueError(
                f"{self.disperser} covers Hα from z = {low + 0.005:.2f} to {high - 0.005:.2f}; "
                "keep z = [low, high] to that range, or choose another disperser"
            )
        return self


@dataclass(frozen=True)
class MockSurvey:
    """What `farm.mock_survey` wrote.

    Attributes:
        job: The job file of its census.
        parent: The parent table, with each galaxy's file, redshift and measured stellar mass.
        truth: The table of true masses and broad lines.
        galaxies: The number of galaxies.
        active: Those with a broad line, however faint.
        settings: All its settings, the relation's among them.
    """

    job: Path
    parent: Path
    truth: Path
    galaxies: int
    active: int
    settings: dict[str, Any]


def mock_survey(
    folder: str | Path,
    *,
    galaxies: int | None = None,
    relation: str | None = None,
    norm: float | None = None,
    slope: float | None = None,
    scatter: float | None = None,
    p_ac: float | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> MockSurvey:
    """Write a mock survey, whose black holes follow the model that `fit_relation` fits.

    Args:
        folder: A new or empty folder.
        galaxies: Their number; 1,500 by default.
        relation: A published M_BH–M★ relation; "rv15" by default.
        norm: log M_BH at log M★ = 9, in place of that relation's.
        slope: Its slope, likewise.
        scatter: Its vertical scatter in dex, likewise.
        p_ac: The share of galaxies with a broad-line AGN; 0.1 by default.
        seed: Fixes all random numbers.
        overrides: Other settings by dotted name, such as `{"noise": 6e-21}`.
    """
    numbers = {"galaxies": galaxies, "norm": norm, "slope": slope, "scatter": scatter, "p_ac": p_ac}
    settings = resolve(MockSurveySettings, {**numbers, "relation": relation, "seed": seed}, overrides)
    root = Path(folder).expanduser()
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise InputError(f"{root} exists and is not an empty folder; choose another, or delete it")
    (root / "spectra").mkdir(parents=True)

    rng = np.random.default_rng(settings.seed)
    truth = draw_truth(settings, rng)
    names = [f"g{number:0{len(str(settings.galaxies))}d}" for number in range(1, settings.galaxies + 1)]
    files = [f"spectra/{name}.fits" for name in names]
    _observe(truth, [root / file for file in files], settings, rng)
    measured = {
        "z": truth["z"],
        "log_mstar": rng.normal(truth["log_mstar"], settings.log_mstar_err).round(3),
        "log_mstar_err": np.full(len(names), settings.log_mstar_err),
    }
    stated = ", ".join(f"{key} = {getattr(settings, key):g}" for key in ("norm", "slope", "scatter", "p_ac"))
    job, parent, truths = root / "census.toml", root / "parent.csv", root / "truth.csv"
    write_table(parent, {"name": names, "file": files, **measured})
    write_table(truths, {"name": names, **truth})
    job.write_text(f"# A mock survey with {stated}.\n" + _JOB.format(seed=settings.seed), encoding="utf-8")
    active = int(truth["active"].sum())
    return MockSurvey(job, parent, truths, settings.galaxies, active, settings.model_dump(mode="json"))


def draw_truth(settings: MockSurveySettings, rng: np.random.Generator) -> Arrays:
    """The truth. The line's columns are NaN where the black hole is not active."""
    count, agn = settings.galaxies, settings.agn
    log_mstar = rng.normal(settings.log_mstar_mean, settings.log_mstar_sigma, count)
    relation = Relation(settings.slope, settings.norm, settings.scatter)
    log_mbh = rng.normal(relation.log_mbh(log_mstar), relation.scatter)
    active = rng.random(count) < settings.p_ac
    log_eddington = rng.normal(agn.log_eddington_mean, agn.log_eddington_sigma, count)
    luminosity = physics.broad_luminosity(log_mbh, 10**log_eddington, agn)
    log_virial = rng.normal(log_mbh, settings.virial_scatter)
    line = {
        "log_eddington": log_eddington,
        "log_mbh_virial": log_virial,
        "log_luminosity": np.log10(luminosity),
        "fwhm_kms": physics.broad_fwhm_kms(log_virial, luminosity, agn),
    }
    return {
        "z": rng.uniform(settings.z[0], settings.z[1], count).round(5),
        "noise": settings.noise[0] * (settings.noise[1] / settings.noise[0]) ** rng.random(count),
        "log_mstar": log_mstar,
        "log_mbh": log_mbh,
        "active": active,
        **{name: np.where(active, values, np.nan) for name, values in line.items()},
    }


def _observe(
    truth: Arrays, paths: list[Path], settings: MockSurveySettings, rng: np.random.Generator
) -> None:
    """Write each galaxy's spectrum, which is a `broad-line` campaign's but for the broad line's origin."""
    instrument = Instrument(disperser=settings.disperser)
    campaign = BroadLineSettings.model_construct(host=settings.host, agn=settings.agn, instrument=instrument)  # type: ignore[call-arg]
    coords = {name: truth[name] for name in ("z", "noise", "log_mstar")}
    cells = Cells("", coords, {}, rng.integers(2**64, size=len(paths), dtype=np.uint64))
    sources = draw_sources(cells, settings.host, settings.agn) | {
        "broad_luminosity_true": np.nan_to_num(10 ** truth["log_luminosity"]),
        "broad_fwhm_true_kms": np.nan_to_num(truth["fwhm_kms"]),
    }
    areas_cm2 = physics.luminosity_per_flux_cm2(truth["z"], settings.cosmology)
    header = fits.Header({"GRATING": settings.disperser})
    units = {"wave": "Angstrom", **dict.fromkeys(("flux", "error"), "10**-20 erg/(s cm2 Angstrom)")}
    for number, path in enumerate(paths):
        one = slice(number, number + 1)
        spectrograph = Spectrograph(campaign, truth["z"][one], areas_cm2[one])
        wave, flux, error = spectrograph.spectrum(
            cells[one], {name: each[one] for name, each in sources.items()}
        )
        columns = [
            fits.Column(name, "E", unit, array=values)
            for (name, unit), values in zip(
                units.items(), (wave, flux / _FLUX_UNIT, error / _FLUX_UNIT), strict=True
            )
        ]
        fits.BinTableHDU.from_columns(columns, header).writeto(path)
