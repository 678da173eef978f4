"""Runs blocks of cells on Dask workers. It knows no astronomy."""
