"""Broad Hα: mock spectra, their fits, and the selection function (Ziparo et al. 2026)."""
