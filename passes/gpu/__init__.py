"""Passes over loops that serve the GPU."""
