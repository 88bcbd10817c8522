"""Passes over loops that serve every target."""
