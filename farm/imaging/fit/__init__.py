"""The posterior of a point source and a Sérsic host in a scene whose PSF and noise are given."""

from farm.imaging.fit.scene_fit import fit_point_source, fit_scene

__all__ = ["fit_point_source", "fit_scene"]
