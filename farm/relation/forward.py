"""The forward likelihood of one survey: what really happens between a galaxy and a catalogue's row.

Given detections alone, a row's term is p(its mass or line | its observed host, selected). In a parent sample,
a detection's is p_ac p(its mass or line, selected | host), and any other's is 1 − p_ac P(selected | host).
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from farm.relation import agn
from farm.relation.hosts import HostMixture, fit_hosts
from farm.relation.line_selection import LineSelection, Selection
from farm.relation.nodes import REACH, Entries, stellar_entries
from farm.relation.population import Population
from farm.relation.quadrature import (
    REDSHIFT_BIN,
    Cells,
    Integrals,
    Measurements,
    Stratum,
    Values,
    evaluate,
    lay_out,
    mass_cells,
)
from farm.relation.sample import Sample
from farm.relation.settings import ModelSettings
from farm.relation.survey import Survey

#: Non-detections of one class whose hosts agree to this, in dex, are one object.
_POOL_WIDTH = 0.1
#: No term is less than the logarithm of this, which single precision cannot tell from 0.
_LEAST_DENSITY = np.float32(1e-30)


class Galaxies(NamedTuple):
    """The `members` of a stratum, as `numbers` of galaxies at each true `log_mstar`, and its `epoch`."""

    members: Sample
    epoch: float
    log_mstar: np.ndarray
    numbers: np.ndarray


class ForwardSurvey:
    """One survey's terms, with all that does not depend on the parameters laid out once.

    Args:
        survey: Its sample and selection.
        settings: The grids resolve the least scatter and the steepest slope that its prior allows.
        pivot_z: The redshift at which `norm` applies, if the relation evolves.
        tag: Tells this survey's parameters from those of others.
        hosts: What is assumed, or has been fitted already; None to fit them now.

    Attributes:
        hosts: The stellar masses, assumed or fitted. A mixture that is fitted to detections alone describes
            the hosts of selected AGN; its `own_priors` are then the σ of its shift and stretch, by name.
        object_of_row: Where each row's term is. Non-detections are pooled, and `counts` has their rows.
        host_masses: Each object's mean true log M★, before anything is known of its black hole.
        galaxies: Those of each stratum.
    """

    def __init__(
        self,
        survey: Survey,
        settings: ModelSettings,
        pivot_z: float,
        tag: str,
        hosts: Population | HostMixture | None,
    ) -> None:
        assert survey.selection is not None
        self.survey, self.selection, self.tag = survey, survey.selection, tag
        sample = survey.sample
        ridge_width = _ridge_width(survey, survey.selection, settings)
        entries = stellar_entries(
            sample, settings.population, survey.least_error, ridge_width, settings.refine
        )

        self.hosts: Population | HostMixture = hosts or fit_hosts(entries, sample.log_mstar)
        self.own_priors: dict[str, float] = {}
        if isinstance(self.hosts, Population):
            weighted = entries.weighted(self.hosts.log_density(entries.log_mstar, sample.z[entries.owner]))
        else:
            weighted = entries.weighted(self.hosts.log_density(entries.log_mstar))
            if not survey.is_parent:
                names = f"host_shift{tag}", f"host_stretch{tag}"
                self.own_priors = dict(zip(names, self.hosts.prior_widths(sample), strict=True))

        epoch = np.round(np.log10(1 + sample.z) / REDSHIFT_BIN) * settings.evolution
        _, stratum_of_row = np.unique(self.selection.classes(sample) * 1000 + epoch, return_inverse=True)
        masks = [stratum_of_row == stratum for stratum in range(stratum_of_row.max() + 1)]
        self.object_of_row = np.empty(len(sample), int)
        cells = _cells(survey, survey.selection, settings)
        self._strata = list(self._lay_out(masks, entries if self.own_priors else weighted, cells, pivot_z))
        self.galaxies = []
        for inside, stratum in zip(masks, self._strata, strict=True):
            mean = weighted.of(inside).pooled(np.zeros(inside.sum(), int))
            numbers = inside.sum() * np.exp(mean.log_weight)
            self.galaxies.append(Galaxies(sample[inside], stratum.epoch, mean.log_mstar, numbers))
        self.counts = np.bincount(self.object_of_row)
        self.host_masses = self._by_object(weighted.means())
        self.detected = self._by_object(sample.detected) > 0
        self.false_positive = self._by_object(sample.false_positive)
        self._false_density = self._by_object(sample.false_positive * sample.false_density)

    def integrals(self, values: Values) -> Integrals:
        """Of each object. With `own_priors`, the chance of selection gives way to the host's own density."""
        log_hosts = None
        if self.own_priors:
            assert isinstance(self.hosts, HostMixture)
            shift, stretch = (values[name] for name in self.own_priors)
            log_hosts = partial(self.hosts.log_density, shift=shift, stretch=stretch)
        return evaluate(self._strata, values, bool(self.survey.virial_scatter), log_hosts)

    def terms(self, values: Values, given_hosts: bool = False) -> np.ndarray:
        """ln L over (object, parameter set). `given_hosts` leaves out how likely the observed hosts are."""
        if self.survey.is_parent:
            terms, real, false = self._parent_terms(values)
            terms[self.detected] = np.logaddexp(real, false) if self._false_density.any() else real
            return terms
        log_selected, density = self.integrals(values)
        terms = np.log(np.maximum(density, _LEAST_DENSITY))
        return terms + log_selected if self.own_priors and not given_hosts else terms

    def real_shares(self, draws: Values) -> np.ndarray:
        """The probability that each object is a detection, and no false positive."""
        shares = self.detected.astype(float)
        if self.survey.is_parent:
            _, real, false = self._parent_terms(draws)
            shares[self.detected] = expit(real - false).mean(axis=1)
        return shares

    def _parent_terms(self, values: Values) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """ln of each object's chance of no AGN found; and of a detection's data, if real and if false."""
        log_selected, density = self.integrals(values)
        log_found = np.minimum(np.log(values["p_ac"]) + log_selected, -1e-6)
        log_missed, rows = np.log1p(-np.exp(log_found)), self.detected
        real = log_found[rows] + np.log(np.maximum(density[rows], _LEAST_DENSITY))
        with np.errstate(divide="ignore"):
            return log_missed, real, np.log(self._false_density[rows, None]) + log_missed[rows]

    def _lay_out(
        self, masks: list[np.ndarray], entries: Entries, cells: Cells, pivot_z: float
    ) -> Iterator[Stratum]:
        """Each stratum's detections, then its pools of non-detections."""
        sample, selection = self.survey.sample, self.selection
        measured = _measurements(self.survey)
        blur = [0.0] * 3
        if isinstance(selection, LineSelection) and selection.on_measured and sample.has_line.any():
            blur = np.median(np.nan_to_num(measured.line[sample.detected, 2:]), axis=0).tolist()

        done = 0
        for inside in masks:
            found, blank = inside & sample.detected, inside & ~sample.detected
            own, others = entries.of(found), entries.of(blank)
            bins, pool = np.unique(np.round(others.means() / _POOL_WIDTH), return_inverse=True)
            self.object_of_row[found] = done + np.arange(found.sum())
            self.object_of_row[blank] = done + found.sum() + pool
            done += found.sum() + len(bins)
            if len(bins):
                pools = others.pooled(pool)
                pools = pools._replace(owner=pools.owner + found.sum())
                own = Entries(*map(np.concatenate, zip(own, pools, strict=True)))
            pairs = zip(measured, Measurements.none(len(bins)), strict=True)
            known = Measurements(*(np.concatenate([column[found], nothing]) for column, nothing in pairs))
            yield lay_out(own, known, selection, sample[inside], cells, pivot_z, blur)

    def _by_object(self, by_row: np.ndarray) -> np.ndarray:
        return np.bincount(self.object_of_row, by_row) / self.counts


def _measurements(survey: Survey) -> Measurements:
    sample = survey.sample
    covariance = agn.line_covariance(*sample.line_errors.T)
    line = np.column_stack([agn.eddington_mass(sample.log_luminosity), sample.log_mbh, covariance])
    line[~sample.has_line] = np.nan
    log_mbh = np.where(sample.has_line, np.nan, sample.log_mbh)
    return Measurements(log_mbh, survey.mbh_errors, sample.mbh_is_limit, line)


def _cells(survey: Survey, selection: Selection, settings: ModelSettings) -> Cells:
    sample = survey.sample
    by_mass = sample.detected & ~sample.has_line
    errors = survey.mbh_errors[by_mass]
    # A simulated Ω, unlike that of cuts, is not smooth.
    step = 0.1 if isinstance(selection, LineSelection) or len(selection.log_mstar) == 1 else 0.05
    if survey.virial_scatter:
        step = min(step, 1.5 * errors.min(initial=step))
    else:
        step = min(step, settings.prior.scatter[0], errors.min(initial=step))
    top = (sample.log_mbh[by_mass] + REACH * errors[:, 1]).max(initial=0)
    return mass_cells(selection, step / settings.refine, top)


def _ridge_width(survey: Survey, selection: Selection, settings: ModelSettings) -> np.ndarray:
    """Along log M★, a row's integrand varies on the scale of the blurred relation, divided by its slope."""
    if isinstance(selection, LineSelection) or survey.virial_scatter:
        blur = np.full(len(survey.sample), 0.85 * survey.virial_scatter)
    else:
        blur = np.minimum(survey.mbh_errors.min(axis=1), max(selection.sharpness, 0.12))
    width = np.hypot(settings.prior.scatter[0], blur) / max(map(abs, settings.prior.slope))
    return np.where(survey.sample.detected, width, np.inf)
