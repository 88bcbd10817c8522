"""A sparse tensor compiler."""
