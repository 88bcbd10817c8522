"""Scans, sorts and workspaces, as kernels for each target."""
