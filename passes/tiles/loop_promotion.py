"""Promotion in plain loops."""

from sparsec.passes.tiles.kernel_pass import Declined


def Request(*a):
    return a


def promote(*a):
    raise Declined("`tile` has not made it a product of tiles")
