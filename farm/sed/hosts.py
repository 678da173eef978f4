"""Gathers each object's bands, from a photometry table or from a host-bias store."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

from farm.errors import InputError
from farm.inference.flag import Flags
from farm.inputs.tables.photometry import LIMIT_ERROR_MAG, Photometry
from farm.magnitude_posterior import MagnitudePosterior, stored_posteriors
from farm.sed import flags
from farm.sed.bands import check_band, load_filter
from farm.sed.likelihood import Band, censored_band, measured_band, posterior_band
from farm.sed.settings import SedSettings
from farm.store import Store

#: A band counts as on one side of the Balmer break if its rest-frame pivot is clear of this span.
BALMER_BREAK_AA = (3646.0, 4000.0)
_STORED = ("name", "filter", "z", "measured", "measured_err", "is_limit", "limit", "category", "message")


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


def constraint_flags(magnitudes: Sequence[Magnitude], z: float) -> Flags:
    """Why these bands cannot constrain a mass, if they cannot: Berger et al., §4.3.1."""
    rest_aa = [load_filter(band.filter).pivot_aa / (1 + z) for band in magnitudes if not band.is_limit]
    return Flags.where(
        {
            flags.NO_BLUE_DETECTION: not any(pivot < BALMER_BREAK_AA[0] for pivot in rest_aa),
            flags.NO_RED_DETECTION: not any(pivot > BALMER_BREAK_AA[1] for pivot in rest_aa),
            flags.CATEGORY_D: any(band.category == "D" for band in magnitudes),
        }
    )


def hosts_of_table(photometry: Photometry) -> list[Host]:
    """The objects of a table, in the order of their first rows."""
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


def hosts_of_store(store: Store, settings: SedSettings) -> list[Host]:
    """The objects of a host-bias store's `magnitudes` group. Targets that share a name are one object."""
    store.require_kind("host-bias")
    group = store.reduction("magnitudes")
    sed_err = {(each["name"], each["filter"]): each.get("sed_err") for each in store.settings["targets"]}
    by_name = defaultdict(list)
    for row, posterior in enumerate(stored_posteriors(group)):
        target = SimpleNamespace(**{key: group[key].values[row] for key in _STORED}, posterior=posterior)
        by_name[str(target.name)].append(target)
    hosts = []
    for name, targets in by_name.items():
        if np.ptp([target.z for target in targets]) > 1e-6:
            raise InputError(
                f"{store.path}: the targets named {name} differ in z, so they are not one object"
            )
        measured = [_measured(target, sed_err.get((name, target.filter))) for target in targets]
        message = "; ".join(f"{each.filter}: {each.message}" for each in targets if each.posterior is None)
        corrected = None if message else [_corrected(target, settings) for target in targets]
        hosts.append(Host(name, float(targets[0].z), measured, corrected, message))
    return _checked(hosts, str(store.path))


def _measured(target: SimpleNamespace, sed_err: float | None) -> Magnitude:
    err = sed_err or target.measured_err
    return Magnitude(str(target.filter), target.measured, err, err, bool(target.is_limit))


def _corrected(target: SimpleNamespace, settings: SedSettings) -> Magnitude:
    low, middle, high = target.posterior.quantiles()
    # In category C the mocks show that what was published as a limit is a detection.
    band = Magnitude(str(target.filter), middle, middle - low, high - middle, False, target.category)
    if target.category == "D":
        band = replace(band, mag=target.limit, err_lo=math.nan, err_hi=math.nan, is_limit=True)
    return replace(band, posterior=target.posterior) if settings.corrected == "posterior" else band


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
