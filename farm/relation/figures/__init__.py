"""Figures of fits, predictions and recovery campaigns. Importing them loads matplotlib."""
