"""Passes over statements in index notation."""
