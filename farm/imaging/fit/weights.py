"""The noise of a set of pixels: independent, plus a few coherent patterns of unknown amplitude."""

import numpy as np


class Weights:
    """The inverse of the covariance diag(1 / `inverse_variance`) + Σ pattern ⊗ pattern.

    That is what integrating out each pattern's amplitude, under a unit normal prior, leaves.
    """

    def __init__(self, inverse_variance: np.ndarray, patterns: np.ndarray | None = None) -> None:
        self.inverse_variance = inverse_variance
        self.patterns = np.empty((0, *inverse_variance.shape)) if patterns is None else patterns
        self._root = np.sqrt(inverse_variance).ravel()
        scaled = self.patterns.reshape(-1, self._root.size) * self._root
        strengths, rotation = np.linalg.eigh(scaled @ scaled.T)
        self._axes = rotation.T.astype(scaled.dtype) @ scaled
        # Whitening shrinks each axis by √(1 + strength). This form of it is finite at zero strength.
        stretch = np.sqrt(1 + np.maximum(strengths, 0))
        self._shrunk_axes = self._axes / (stretch * (stretch + 1))[:, None].astype(scaled.dtype)

    def whitened(self, rows: np.ndarray) -> np.ndarray:
        """Flattened images in units in which the noise is white, so that χ² is a sum of squares."""
        return self._shrunk(rows * self._root)

    def applied(self, image: np.ndarray) -> np.ndarray:
        """The inverse covariance times an image."""
        return (self._shrunk(self.whitened(image.ravel())) * self._root).reshape(image.shape)

    def chi2(self, residual: np.ndarray) -> float:
        """-2 ln L, up to a constant (Berger et al. eq. 6)."""
        white = self.whitened(residual.ravel())
        return float(white @ white)

    def explained(self, residual: np.ndarray) -> np.ndarray:
        """The likeliest sum of the patterns, given a residual."""
        amplitudes = np.tensordot(self.patterns, self.applied(residual), 2)
        return np.tensordot(amplitudes, self.patterns, 1)

    def _shrunk(self, rows: np.ndarray) -> np.ndarray:
        return rows - (rows @ self._axes.T) @ self._shrunk_axes if len(self._axes) else rows
