"""The objects that a relation is fitted to, as plain arrays."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Sample:
    """Observed masses. Errors are over (object, [below, above]); `noise` is NaN where it is unknown."""

    log_mbh: np.ndarray
    mbh_errors: np.ndarray
    log_mstar: np.ndarray
    mstar_errors: np.ndarray
    is_limit: np.ndarray  # log_mstar is an upper limit
    z: np.ndarray
    noise: np.ndarray

    def __len__(self) -> int:
        return len(self.log_mbh)
