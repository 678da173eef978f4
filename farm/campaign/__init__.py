"""Ties a job to the engine and a store: the Python twins of the campaign verbs."""
