"""The PSF of a field: its stars, their combination, and how wrong that may be."""
