"""The bounds on any tensor's shape."""

MAX_RANK = 32
MAX_EXTENT = 2**63 - 1
