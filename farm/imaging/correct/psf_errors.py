"""What a few stars leave unknown: however many mocks there are, they share only so many PSF errors."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

#: With fewer independent errors than this, mocks cannot confirm a measurement.
MIN_PSF_ERRORS = 3
#: The variance between stars is unsure, and is taken at so many evenly spaced quantiles.
_LEVELS = (np.arange(12) + 0.5) / 12


@dataclass(frozen=True)
class PsfErrors:
    """For each PSF that the mocks were made or fitted with, which mocks share it.

    Attributes:
        choices: One row for the sky's PSF and one for the star's, holding each mock's place in that list.
    """

    choices: np.ndarray

    @property
    def count(self) -> int:
        """How many independent errors the mocks have."""
        return max(len(np.unique(row)) for row in self.choices)

    def between(self, residuals: np.ndarray, weights: np.ndarray) -> list[tuple[float, int]]:
        """For each list of several PSFs, the variance of their mean residuals, and their number."""
        found = []
        for row in self.choices:
            members = (row == np.unique(row[weights > 0])[:, None]) * weights
            if (count := len(members)) < 2:
                continue
            share = members / members.sum(axis=1, keepdims=True)
            means = share @ residuals
            within = np.sum(members * (residuals - means[:, None]) ** 2) / members.sum()
            chance = within * np.mean(np.sum(share**2, axis=1))
            found.append((max(float(np.var(means, ddof=1) - chance), 0.0), count))
        return found

    def unseen_variances(self, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Equally likely amounts by which a new star's variance exceeds that of the mocks.

        A further draw from a normal population that N draws have measured follows Student's t, with N − 1
        degrees of freedom and 1 + 1/N times their variance. The mocks hold only 1 − 1/N of that variance.
        """
        total = np.zeros(1)
        for variance, count in self.between(residuals, weights):
            freedom = max(count - 1, 2)
            total = total + variance * ((1 + 1 / count) * freedom / chdtri(freedom, _LEVELS) - 1 + 1 / count)
        return np.maximum(total, 0)
