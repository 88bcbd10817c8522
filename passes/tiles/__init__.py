"""Tiling, promotion, cooperative tensors and pipelining."""
