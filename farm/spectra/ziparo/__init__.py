"""The experiment of Ziparo et al. (2026), `preset = "ziparo"`: Hα alone, with one Gaussian and two."""
