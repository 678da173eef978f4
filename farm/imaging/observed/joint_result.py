"""What a fit of several bands gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from farm.errors import InputError
from farm.imaging.observed.result import HostFit, photometry_table
from farm.imaging.scene import QUANTITIES
from farm.inference.flag import Flags
from farm.inference.posterior import Posterior, Quantity
from farm.inference.provenance import Provenance
from farm.inference.result import Fit
from farm.text import interval, table

_SHARED = ("r_eff_arcsec", "r_minor_arcsec", "axis_ratio", "position_angle", "sersic_index")


@dataclass(frozen=True, kw_only=True, eq=False)
class JointHostFit(Fit):
    """The result of `farm.fit_host` for several images. The shape is given as the first band sees it.

    Attributes:
        posterior: The shape's draws, `size_slope`, and `host_mag_LABEL` and `quasar_mag_LABEL` for each band.
        name: The object's, and `z` its redshift, if they were given.
        z: For `photometry`.
        host_detected: In any band.
        bands: A `HostFit` for each image, by its filter or else by its number from 1.
    """

    quantities: ClassVar = {name: QUANTITIES[name] for name in _SHARED} | {
        "size_slope": Quantity("1", "slope of ln size against ln wavelength")
    }

    name: str | None
    z: float | None
    host_detected: bool
    bands: dict[str, HostFit] = field(repr=False)

    @property
    def samples(self) -> Posterior:
        """The equally weighted draws, by name."""
        return self.posterior

    def photometry(self) -> dict[str, list[Any]]:
        """The table that `farm.fit_sed` takes: a row for each band, with its magnitude or its limit."""
        return photometry_table(list(self.bands.values()))

    def summary(self) -> dict[str, Any]:
        """What `--json` prints, with each band's own summary under `bands`."""
        bands = {label: fit.summary() for label, fit in self.bands.items()}
        return super().summary() | {
            "bands": {label: _without(each, "provenance") for label, each in bands.items()}
        }

    def answer(self) -> str:
        found = [label for label, fit in self.bands.items() if fit.host_detected]
        return f"A host is detected in {', '.join(found)}." if found else "No host is detected in any band."

    def details(self) -> Iterator[tuple[str, str]]:
        rows = [
            {
                "band": label,
                "host_mag": interval(fit.host_mag, 3) if fit.host_detected else f"> {fit.host_mag_limit:.2f}",
                "quasar_mag": fit.quasar_mag and interval(fit.quasar_mag, 3),
                "PSF error": fit.psf_error,
                "PSFs": len(fit.psfs),
                "flags": fit.flags.names(),
            }
            for label, fit in self.bands.items()
        ]
        yield "", table(rows) + "\n"
        for name in self.quantities if self.host_detected else ():
            if np.ptp(self.posterior[name]):
                yield name, interval(self[name], 4 if name.endswith("arcsec") else 2)
        for label, fit in self.bands.items():
            yield (
                label,
                f"{fit.zeropoint:.4f} AB, {fit.pixel_scale_arcsec:.5g} arcsec, {fit.origins['noise']}",
            )


def _without(summary: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in summary.items() if name != key}


def band_labels(filters: Sequence[str | None]) -> list[str]:
    """Each band's filter, or its number if it has none."""
    labels = [name or str(number) for number, name in enumerate(filters, 1)]
    if repeated := {label for label in labels if labels.count(label) > 1}:
        raise InputError(
            f"two images are in {min(repeated)}; give one for each band, or name them with --filter"
        )
    return labels


def gather(fits: dict[str, HostFit], slopes: np.ndarray, provenance: Provenance) -> JointHostFit:
    """The bands of one joint fit as one result."""
    first = next(iter(fits.values()))
    draws = {name: first.samples[name] for name in _SHARED} | {"size_slope": slopes}
    for label, fit in fits.items():
        draws |= {
            f"{name}_{label}": fit.samples[name] for name in ("host_mag", "quasar_mag") if name in fit.samples
        }
    return JointHostFit(
        posterior=Posterior(draws),
        name=first.name,
        z=first.z,
        host_detected=any(fit.host_detected for fit in fits.values()),
        bands=fits,
        flags=Flags(dict.fromkeys(flag for fit in fits.values() for flag in fit.flags)),
        provenance=provenance,
    )
