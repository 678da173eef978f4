"""The posterior of a point source and a Sérsic host in a scene whose PSF and noise are given."""

from farm.imaging.fit.scene_fit import best_fit, fit_point_source, fit_scene, host_influence

__all__ = ["best_fit", "fit_point_source", "fit_scene", "host_influence"]
