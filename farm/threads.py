"""Holds numerical libraries to one thread. Our matrices are small, so more threads only contend."""

import os

_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",  # Accelerate, on macOS
    "NUMBA_NUM_THREADS",
)


def use_one_thread() -> None:
    """Call it before NumPy is imported. An inherited thread count has cost a factor of 17."""
    os.environ.update(dict.fromkeys(_VARIABLES, "1"))
