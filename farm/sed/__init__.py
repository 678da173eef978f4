"""Stellar populations: masses from magnitudes, and light from star particles."""
