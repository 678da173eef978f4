"""The one compiled search for broad Hα, which files, mocks and planted lines all go through."""
