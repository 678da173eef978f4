"""Quasar hosts: mock images, PSF subtraction and corrected magnitudes (Berger et al.)."""
