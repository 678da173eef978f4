"""The only code that touches Zarr. The format is specified in storage/README.md."""

from farm.store.reader import Store

__all__ = ["Store"]
