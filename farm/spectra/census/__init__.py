"""The `line-census` campaign: every spectrum of a survey searched, and its own completeness measured."""
