"""Gathers each object's bands, from a photometry table or from a host-bias store."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from farm.errors import InputError
from farm.imaging.posterior import Correction
from farm.inputs.tables.photometry import LIMIT_ERROR_MAG, Photometry
from farm.magnitude_posterior import MagnitudePosterior
from farm.sed.bands import check_band, load_filter
from farm.sed.likelihood import Band, censored_band, measured_band, posterior_band
from farm.sed.settings import SedSettings

#: A band counts as on one side of the Balmer break if its rest-frame pivot is clear of this span.
BALMER_BREAK_AA = (3646.0, 4000.0)


@dataclass(frozen=True)
class Magnitude:
    """One band of one object. An error may be NaN; `category` is Berger's, or empty."""

    filter: str
    mag: float
    err_lo: float
    err_hi: float
    is_limit: bool
    category: str = ""
    posterior: MagnitudePosterior | None = None

    def band(self, settings: SedSettings) -> Band:
        if self.posterior is not None:
            return posterior_band(self.filter, self.posterior)
        fallback = LIMIT_ERROR_MAG if self.is_limit else settings.default_err_mag
        low, high = (err if err > 0 else fallback for err in (self.err_lo, self.err_hi))
        if self.is_limit and settings.limits == "censored":
            return censored_band(self.filter, self.mag, low)
        return measured_band(self.filter, self.mag, low, high)

    @property
    def lacks_error(self) -> bool:
        return not (self.is_limit or self.posterior or self.err_lo > 0)


@dataclass(frozen=True)
class Host:
    """An object. From a store it has `corrected` bands too, unless `message` says why not."""

    name: str
    z: float
    measured: list[Magnitude]
    corrected: list[Magnitude] | None = None
    message: str = ""


def constraint_flags(magnitudes: Iterable[Magnitude], z: float) -> list[str]:
    """Why these bands cannot constrain a mass, if they cannot: Berger et al., §4.3.1."""
    magnitudes = list(magnitudes)
    rest_aa = [load_filter(band.filter).pivot_aa / (1 + z) for band in magnitudes if not band.is_limit]
    reasons = {
        "no_blue_detection": not any(pivot < BALMER_BREAK_AA[0] for pivot in rest_aa),
        "no_red_detection": not any(pivot > BALMER_BREAK_AA[1] for pivot in rest_aa),
        "category_d": any(band.category == "D" for band in magnitudes),
    }
    return [reason for reason, holds in reasons.items() if holds]


def hosts_of_table(photometry: Photometry) -> list[Host]:
    hosts: dict[str, Host] = {}
    for row, name in enumerate(photometry.name):
        low, high = photometry.host_mag_err_lo[row], photometry.host_mag_err_hi[row]
        if photometry.sed_err[row] > 0:
            low = high = photometry.sed_err[row]
        category = photometry.category[row]
        is_limit = bool(photometry.is_limit[row]) or category == "D"
        magnitude = Magnitude(photometry.filter[row], photometry.host_mag[row], low, high, is_limit, category)
        hosts.setdefault(name, Host(name, float(photometry.z[row]), [])).measured.append(magnitude)
    return _checked(hosts.values(), photometry.label)


def hosts_of_store(source: Any, settings: SedSettings) -> list[Host]:
    from farm.imaging.correct import corrections
    from farm.store import Store

    store = source if isinstance(source, Store) else Store.open(source)
    store.require_kind("host-bias")
    sed_err = {
        (target["name"], target["filter"]): target.get("sed_err") for target in store.settings["targets"]
    }
    by_name: dict[str, list[Correction]] = defaultdict(list)
    for correction in corrections(store):
        by_name[correction.name].append(correction)
    hosts = []
    for name, bands in by_name.items():
        if max(band.z for band in bands) - min(band.z for band in bands) > 1e-6:
            raise InputError(
                f"{store.path}: the targets named {name} differ in z, so they are not one object"
            )
        errors = [sed_err.get((name, band.filter)) or band.measured_err for band in bands]
        measured = [
            Magnitude(b.filter, b.measured, err, err, b.is_limit)
            for b, err in zip(bands, errors, strict=True)
        ]
        message = "; ".join(f"{band.filter}: {band.message}" for band in bands if band.posterior is None)
        corrected = None if message else [_corrected(band, settings) for band in bands]
        hosts.append(Host(name, bands[0].z, measured, corrected, message))
    return _checked(hosts, str(store.path))


def _corrected(correction: Correction, settings: SedSettings) -> Magnitude:
    low, middle, high = correction.corrected
    # In category C the mocks show that what was published as a limit is a detection.
    band = Magnitude(correction.filter, middle, middle - low, high - middle, False, correction.category)
    if correction.category == "D":
        band = replace(band, mag=correction.limit, err_lo=math.nan, err_hi=math.nan, is_limit=True)
    return replace(band, posterior=correction.posterior) if settings.corrected == "posterior" else band


def _checked(hosts: Iterable[Host], label: str) -> list[Host]:
    """Refuse what the grids do not cover before any object is fitted."""
    hosts = list(hosts)
    for host in hosts:
        for magnitude in host.measured:
            try:
                check_band(magnitude.filter, host.z)
            except InputError as error:
                raise InputError(f"{label}, {host.name}: {error}") from None
    return hosts
