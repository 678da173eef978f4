"""Users' images, noise maps and PSFs, and libraries of galaxies."""
