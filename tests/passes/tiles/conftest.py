"""Many of these tests name a pass that is meant to decline."""

import warnings

import pytest

import sparsec


@pytest.fixture(autouse=True)
def quiet_passes():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sparsec.SparsecWarning)
        yield
