"""Conversions on the device, whose storage must be what packing on the host gives."""

import numpy as np
import pytest

import sparsec
from tests.passes.sparsify.conversions import Conversion

MAPS = {
    "Loose": "j : dense, i : loose_compressed",
    "DenseInside": "j : compressed, i : dense",
    "SparseBlocks": "j floordiv 3 : compressed, i floordiv 2 : dense, i mod 2 : compressed, j mod 3 : compressed",
    "BlockList": "i floordiv 2 : compressed(nonunique), j floordiv 2 : singleton, i mod 2 : dense, j mod 2 : dense",
    "OnePerRow": "i : dense, j : singleton",
    "Groups": "j : compressed, i floordiv 4 : dense, i mod 4 : structured[2, 4]",
}
DECLARATIONS = "".join(f"encoding {name} {{ map = (i, j) -> ({levels}) }}\n" for name, levels in MAPS.items())
DECLARATIONS += "encoding Narrow { map = (i, j) -> (j : dense, i : compressed), posWidth = 8, crdWidth = 8 }\n"


def conversion(encoding, dtype="f32", statement="B[i, j] = A[i, j]"):
    return f"{DECLARATIONS} kernel convert(A: f32[M, N] csr) -> (B: {dtype}[M, N] {encoding}) {{ {statement} }}"


def scattered(shape, density, seed=0):
    random = np.random.default_rng(seed)
    return (random.integers(1, 9, shape) * (random.random(shape) < density)).astype(np.float32)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["dcsc", "coo", "ell", "dia", "Loose", "DenseInside", "SparseBlocks", "BlockList"])
def test_storage_is_the_hosts(encoding):
    convert = Conversion(conversion(encoding))
    for shape, density in ((13, 17), 0.2), ((1, 1), 1), ((5, 3), 0), ((0, 4), 0), ((4, 0), 0):
        convert.check(scattered(shape, density))


@pytest.mark.parametrize("encoding", ["bsr(2, 3)", "sell(4)", "dia"])
def test_threads_store_without_races(target, encoding):
    Conversion(conversion(encoding), target).check(scattered((13, 17), 0.2))


def test_more_entries_than_one_block_or_thread_takes(target):
    Conversion(conversion("csc"), target).check(
        scattered((700, 2100), 0.1) if target == "cpu" else scattered((30, 300), 0.5)
    )


def test_fixed_slots_are_filled_up_with_the_lowest_unused_coordinates():
    groups = np.float32([[int(bit) for bit in f"{n:04b}"] for n in range(16) if n.bit_count() <= 2])
    Conversion(conversion("nm(2, 4)")).check(np.hstack([groups, groups[::-1], groups[:, :2]]))
    Conversion(conversion("Groups")).check(groups.reshape(-1, 1) * np.float32([1, 0, 2]))
    Conversion(conversion("OnePerRow")).check(np.float32([[0, 0, 3], [0, 0, 0], [4, 0, 0]]))


@pytest.mark.parametrize("encoding", ["csc", "bsr(2, 2)"])
def test_false_entries_are_dropped(encoding):
    array = scattered((9, 7), 0.4)
    Conversion(conversion(encoding, "bool", "B[i, j] = A[i, j] > 4")).check(array, array > 4)


def test_duplicates_are_combined():
    text = "kernel fold(A: f32[M, N] csr) -> (v: f32[N] sparse) { v[j] = A[i, j] }"
    array = scattered((30, 40), 0.05)
    Conversion(text).check(array, array.sum(axis=0))


def test_a_crowded_group_is_named_and_zeros_do_not_crowd():
    array = np.zeros((3, 12), np.float32)
    array[1, 8:11] = array[2, :3] = 2, 1, 3
    with pytest.raises(sparsec.Error, match="B is not 2:4 sparse: row 1, group 2 has more than 2 nonzeros"):
        Conversion(conversion("nm(2, 4)")).buffers(array)
    clipped = Conversion(conversion("nm(2, 4)", statement="B[i, j] = relu(A[i, j])"))
    array[array == 1] = -1
    clipped.check(array, np.maximum(array, 0))
    with pytest.raises(sparsec.Error, match=r"singleton level: \(1, 8\)"):
        Conversion(conversion("OnePerRow")).buffers(array)


def test_widths_are_checked():
    convert = Conversion(conversion("Narrow"))
    convert.check(np.eye(400, 1, -255, dtype=np.float32))
    with pytest.raises(sparsec.Error, match=r"coordinate 300.*crdWidth = 8"):
        convert.buffers(np.eye(400, 1, -300, dtype=np.float32))
    with pytest.raises(sparsec.Error, match="256 positions, but posWidth = 8"):
        convert.buffers(np.ones((16, 16), np.float32))


def test_keys_that_pass_one_word_are_sorted(target):
    text = """kernel turn(T: f32[N, N, N, N] coo) -> (U: f32[N, N, N, N] csf) { U[l, k, j, i] = T[i, j, k, l] }"""
    side, random = 2 * 10**9, np.random.default_rng(1)
    coords = np.unique(random.integers(0, 4, (4, 60)) * (side // 4 + 1), axis=1)
    values = np.arange(1, coords.shape[1] + 1, dtype=np.float32)
    turned, order = (
        sparsec.compile(text, target=target)(T=sparsec.Tensor(coords, values, (side,) * 4)),
        np.lexsort(coords),
    )
    np.testing.assert_array_equal(turned.coords, coords[::-1, order])
    np.testing.assert_array_equal(turned.values, values[order])
