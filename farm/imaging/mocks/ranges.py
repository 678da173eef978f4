"""The magnitudes that a target's mocks are given."""

from collections.abc import Sequence

_GOLDEN = (5**0.5 - 1) / 2


def input_mag(mag_range: Sequence[float], galaxy: int) -> float:
    """The golden-ratio sequence, which fills the range evenly however many galaxies there are."""
    low, high = mag_range
    return low + (high - low) * ((0.5 + galaxy * _GOLDEN) % 1)


def planted_range(host_mag: Sequence[float], limit: float | None, quasar_mag: float) -> tuple[float, float]:
    """About a real host's `[p16, p50, p84]`, and on to where hosts are lost; or up to its limit."""
    if limit is not None:
        # Compact hosts can hide far above a limit, so these begin where any host would show.
        return min(limit - 2, quasar_mag + 1), limit + 1.25
    low, middle, high = host_mag
    reach = max(1.25, 2.5 * (high - low))
    return middle - reach, middle + reach + 0.75
