"""Corrected host magnitudes, from a campaign's mocks."""

from farm.imaging.correct.stores import calibration, correct, corrections

__all__ = ["calibration", "correct", "corrections"]
