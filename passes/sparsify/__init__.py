"""Sparsification: statements in index notation become loops over levels."""
