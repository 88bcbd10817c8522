"""The native way in, against NumPy's, which shares no code with it."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import sparsec
from sparsec import Error, Tensor
from sparsec.api.intake import Intake, checks, intake, routines
from sparsec.api.intake.checks import CANONICAL, INVALID, UNSORTED, checked_compressed, checked_coordinates
from sparsec.api.intake.values import converted
from sparsec.ir.types import DType
from sparsec.runtime.storage.conversion import convert
from sparsec.runtime.storage.operands import RawEntries, RawMatrix, pack_operand
from tests.runtime.storage.test_packing import declare

WIDE = "map = (i, j) -> (i : dense, j : compressed), posWidth = 64, crdWidth = 64"
SHORT = "map = (i, j) -> (i : dense, j : compressed), crdWidth = 16"
BY_COLUMN = "map = (i, j) -> (j : compressed(nonunique), i : singleton)"
SLICES = "map = (i, j, k) -> (k : dense, i : compressed, j : compressed)"


@pytest.fixture
def native_only(monkeypatch):
    monkeypatch.setattr(intake, "pack_operand", lambda *_: pytest.fail("NumPy packed it"))


@pytest.fixture(params=[1, 2, 3, 7])
def threads(request, monkeypatch, use_threads):
    use_threads(request.param)
    monkeypatch.setattr(routines, "BLOCK_WORK", 1 << 14 >> request.param)


class Fenced:
    """Memory between two pages that cannot be read."""

    def __init__(self):
        pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8).reshape(3, -1)
        for page in pages[::2]:
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        self.page = pages[1]

    def hold(self, array, at_end):
        room = self.page.view(array.dtype)
        held = room[len(room) - len(array) :] if at_end else room[: len(array)]
        held[:] = array
        return held


def damage(random, array, extent):
    limits = np.iinfo(array.dtype)
    for at in random.integers(0, len(array), random.integers(0, 3)) if len(array) else ():
        choices = [
            -1,
            extent,
            limits.min,
            limits.max,
            array[at - 1],
            random.integers(0, extent + 1),
            1 << limits.bits - 32,
        ]
        array[at] = choices[random.integers(len(choices))]


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_verdicts_are_right_and_read_nothing_outside(index, monkeypatch):
    random, fences, seen = np.random.default_rng(0), (Fenced(), Fenced()), set()
    for trial in range(1000):
        monkeypatch.setattr(checks, "blocks_for", lambda _, blocks=trial % 7 + 1: blocks)
        shape = random.integers(0, random.choice([3, 20]), 2).tolist()
        rows, columns = (each.astype(index) for each in np.nonzero(random.random(shape) < random.random() ** 2))
        offsets, count, narrows = (
            np.searchsorted(rows, np.arange(shape[0] + 1)).astype(index),
            len(rows),
            trial % 3 == 0,
        )
        damage(random, *[(offsets, count), (rows, shape[0]), (columns, shape[1])][random.integers(3)])

        def expected(majors, minors=columns, shape=shape):
            entries = list(zip(majors.tolist(), minors.tolist(), strict=True))
            if not all(0 <= i < shape[0] and 0 <= j < shape[1] for i, j in entries):
                return INVALID
            return CANONICAL if entries == sorted(set(entries)) else UNSORTED

        held = [fence.hold(each, trial % 2) for fence, each in zip(fences, (rows, columns), strict=True)]
        verdict, arrays = checked_coordinates(held, shape, count, narrows)
        assert verdict == expected(rows)
        assert verdict == INVALID or all(map(np.array_equal, arrays, held))
        held[0] = fences[0].hold(offsets, trial % 2)
        verdict, arrays = checked_compressed(*held, *shape, count, narrows)
        cuts = offsets[0] == 0 and offsets[-1] == count and offsets.tolist() == sorted(offsets.tolist())
        assert verdict == (expected(np.repeat(np.arange(shape[0]), np.diff(offsets))) if cuts else INVALID)
        assert verdict == INVALID or all(map(np.array_equal, arrays, held))
        seen.add(verdict)
    assert seen == {CANONICAL, UNSORTED, INVALID}


def entries(random, shape, order, index=np.int32, count=9000):
    """With hubs and with long gaps."""
    coords = np.array([random.random(count) ** random.choice([1, 6]) * extent for extent in shape], index)
    if order != "duplicates":
        coords = np.unique(coords[::-1], axis=1)[::-1] if order == "by column" else np.unique(coords, axis=1)
    return coords[:, random.permutation(coords.shape[1])] if order == "shuffled" else coords


def operand(form, coords, values, shape):
    if form == "coo":
        return RawEntries(tuple(coords), values, shape)
    major = form == "csc"
    order = np.argsort(coords[int(major)], kind="stable")
    offsets = np.searchsorted(coords[int(major)][order], np.arange(shape[major] + 1)).astype(coords.dtype)
    return RawMatrix(form, offsets, coords[1 - major][order], values[order], shape)


def assert_packs_alike(decl, given):
    expected = pack_operand(decl, given)
    for is_kept in (False, True):
        got = Intake(decl).pack(given, is_kept)
        assert (got.shape, got.counts, list(got.arrays)) == (expected.shape, expected.counts, list(expected.arrays))
        for name, array in expected.arrays.items():
            assert (got.arrays[name].dtype, got.arrays[name].tobytes()) == (array.dtype, array.tobytes()), name
    assert got.placement.is_like(expected.placement)
    assert got.placement.stored == expected.placement.stored


@pytest.mark.usefixtures("native_only", "threads")
@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
@pytest.mark.parametrize("order", ["sorted", "by column", "shuffled", "duplicates"])
def test_matrices_in_any_order_and_format(form, order):
    random = np.random.default_rng(1)
    for encoding in ["csr", "csc", "coo", "dcsr", BY_COLUMN, WIDE, SHORT]:
        shape = [(300, 200), (2, 60000), (60000, 1), (4096, 4096), (50000, 40000)][random.integers(5)]
        coords = entries(random, shape, order, random.choice([np.int32, np.int64]))
        values = random.normal(size=coords.shape[1]) * (random.random(coords.shape[1]) < 0.9)
        assert_packs_alike(declare(encoding), operand(form, coords, values, shape))


@pytest.mark.usefixtures("native_only")
@pytest.mark.parametrize(("encoding", "rank"), [("csf", 1), ("csf", 3), ("coo", 3), (SLICES, 3)])
@pytest.mark.parametrize("order", ["sorted", "by column", "duplicates"])
def test_other_ranks(encoding, rank, order):
    shape = (50000, 3, 70)[:rank]
    coords = entries(np.random.default_rng(2), shape, order)
    assert_packs_alike(declare(encoding, rank=rank), Tensor(coords, np.arange(coords.shape[1]) / 7, shape))


@pytest.mark.parametrize("extent", [2**25, 2**26, 2**62])
def test_keys_as_wide_as_a_word_and_wider(extent):
    coords = entries(np.random.default_rng(3), (extent, extent), "duplicates", np.int64)
    decl = declare("map = (i, j) -> (i : compressed, j : compressed), crdWidth = 64")
    assert_packs_alike(decl, Tensor(coords, np.arange(coords.shape[1]) / 7, (extent, extent)))


@pytest.mark.usefixtures("native_only")
@pytest.mark.parametrize(
    ("given", "declared"), [("f4", "f32"), ("c8", "c128"), ("i1", "i32"), ("?", "f32"), ("?", "bool")]
)
def test_duplicates_add_up_in_a_wide_type(given, declared):
    random = np.random.default_rng(4)
    values = (random.random(9000) * 127).astype(given)
    assert_packs_alike(declare("csr", declared), Tensor(entries(random, (9, 9), "duplicates"), values, (9, 9)))


@pytest.mark.parametrize("count", [4, 4000])
def test_duplicates_add_up_in_the_order_given(count):
    values = np.zeros(count)
    values[:4] = 2.0**53, 1, 1, -(2.0**53)
    given = Tensor(np.zeros((2, count), int), values, (1, 1))
    assert Intake(declare("csr")).pack(given).arrays["A.values"].tolist() == [0]


@pytest.mark.usefixtures("native_only")
@pytest.mark.parametrize("encoding", ["csr", "csc", "coo", "bsr(2, 3)"])
def test_what_is_stored_as_declared_is_not_copied(encoding):
    matrix = sparse.coo_array(np.arange(24.0).reshape(4, 6) % 5)
    given = matrix.tobsr((2, 3)) if "bsr" in encoding else matrix.asformat(encoding)
    given.data[:] += 1
    if "bsr" in encoding:
        given.sort_indices()
    assert_packs_alike(declare(encoding), given)
    parts = (*given.coords, given.data) if encoding == "coo" else (given.indptr, given.indices, given.data)
    assert all(map(np.shares_memory, list(Intake(declare(encoding)).pack(given).arrays.values())[-3:], parts))


@pytest.mark.usefixtures("native_only")
@pytest.mark.parametrize("declared", ["f32", "bool"])
def test_unsorted_blocks(declared):
    random = np.random.default_rng(6)
    coords = entries(random, (300, 200), "shuffled")
    blocks = operand("csr", coords, random.integers(0, 3, (coords.shape[1], 2, 3)), (300, 200))
    assert_packs_alike(declare("bsr(2, 3)", declared), replace(blocks, format="bsr", shape=(600, 600)))


@pytest.mark.usefixtures("native_only")
@pytest.mark.parametrize(
    ("encoding", "declared"),
    [("ell", "f32"), ("sell(4)", "bool"), ("dia", "f64"), ("bsr(2, 3)", "f64")],
)
def test_padded_encodings_from_a_list_with_zeros(encoding, declared):
    random, shape, decl = np.random.default_rng(7), (1001, 1000), declare(encoding, declared)
    coords = entries(random, shape, "duplicates", count=70000)
    given = Tensor(coords, random.choice([0.0, -0.0, 1.5, np.nan], 70000), shape)
    got, expected = Intake(decl).pack(given), pack_operand(decl, given)
    assert got.counts == expected.counts
    for name, array in expected.arrays.items():
        assert (got.arrays[name].dtype, got.arrays[name].tobytes()) == (array.dtype, array.tobytes()), name


@pytest.mark.usefixtures("native_only")
@pytest.mark.parametrize("count", [30, 5000])
def test_short_rows_are_sorted_without_words(count, monkeypatch):
    monkeypatch.setattr(intake, "SortedWords", None)
    random = np.random.default_rng(8)
    matrix = sparse.random_array((count // 15, 500), density=0.03, format="coo", rng=random)
    order = random.permutation(matrix.nnz)
    given = operand("csr", np.array(matrix.coords)[:, order], matrix.data[order], matrix.shape)
    assert Intake(declare("csr")).pack(given).arrays["A.values"].tolist() == matrix.tocsr().data.tolist()


@pytest.mark.usefixtures("native_only")
def test_the_nonzeros_of_a_large_dense_array():
    given = np.random.default_rng(9).choice([0.0, -0.0, 1.5, np.nan], (1024, 1024), p=[0.5, 0.48, 0.01, 0.01])
    got, expected = Intake(declare("csr")).pack(given), sparse.csr_array(given)
    for ours, its in zip(got.arrays.values(), (expected.indptr, expected.indices, expected.data), strict=True):
        np.testing.assert_array_equal(ours, its)


def test_a_vector_as_one_row():
    vector, decl = sparse.csr_array(np.arange(9.0) % 3), declare("csf", rank=1)
    assert np.shares_memory(Intake(decl).pack(vector).arrays["A.crd0"], vector.indices)
    vector.indptr[1] -= 1
    with pytest.raises(Error, match="must end at the number of entries"):
        Intake(decl).pack(vector)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
@pytest.mark.parametrize("declared", ["f64", "bool"])
def test_a_later_call_is_checked_as_the_first_was(format, declared, monkeypatch):
    decl = declare(format, declared)
    taking, good = Intake(decl), sparse.coo_array(np.arange(12.0).reshape(3, 4) % 5).asformat(format)
    taking.pack(good)
    changes = [
        *(lambda a: a[::-1].copy(), lambda a: a + 1, lambda a: a - 1, lambda a: a[:-1], lambda a: a[np.newaxis]),
        *(lambda a: a.repeat(2)[::2], lambda a: a.astype(np.int64), lambda a: a > 1, lambda a: a.astype(object)),
        *(np.ma.masked_array, np.ndarray.tolist),
    ]

    def flat(pack, *arguments):
        return np.concatenate([np.frombuffer(array.data, np.uint8) for array in pack(*arguments).arrays.values()])

    for part in ("data", "coords") if format == "coo" else ("data", "indptr", "indices"):
        for change in changes:
            given = good.copy()
            setattr(given, part, (given.row, change(given.col)) if part == "coords" else change(getattr(given, part)))
            assert outcome(flat, taking.pack, given) == outcome(flat, pack_operand, decl, given)
    if format != "coo":
        good.indptr, good.indices = good.indptr.astype(np.int64), good.indices.astype(np.int64)
    monkeypatch.setattr(taking, "_of_sparse", lambda *_: pytest.fail("it went the long way"))
    assert np.array_equal(flat(taking.pack, good), flat(pack_operand, decl, good))


def outcome(function, *arguments):
    try:
        return function(*arguments).tobytes()
    except Error as error:
        return str(error)


@pytest.mark.parametrize(
    ("given", "declared"),
    [
        *[("f8", to) for to in ("f32", "f16", "i64", "bool")],
        *[("f4", to) for to in ("bf16", "i32")],
        *[("i8", to) for to in ("f32", "i8")],
        *[("c16", to) for to in ("c64", "f32")],
        ("u8", "i64"),
    ],
)
def test_values_convert_or_are_refused_as_numpy_has_it(given, declared):
    edges = [
        -0.0,
        0.1,
        127,
        128,
        -129,
        65519,
        65520,
        2**31,
        -(2**31),
        2.0**63,
        -(2.0**63),
        3.4e38,
        1e39,
        np.inf,
        np.nan,
    ]
    for edge in [*edges, 1j, 1e39j]:
        values = np.ones(3001, given)
        with np.errstate(all="ignore"):
            values[-1] = np.array(edge if values.dtype.kind == "c" else edge.real).astype(given)
        assert outcome(converted, values, DType(declared)) == outcome(convert, values, DType(declared)), edge


def test_large_operands_that_are_unusual_or_wrong():
    matrix = sparse.random_array((200, 200), density=0.2, format="csr", rng=0)
    with_falsehoods = RawMatrix("csr", matrix.indptr, matrix.indices, matrix.data > 0.001, matrix.shape)
    assert_packs_alike(declare("csr", "bool"), with_falsehoods)
    for offsets in (matrix.indptr.astype(np.int64), matrix.indptr.astype(np.uint32), matrix.indptr.repeat(2)[::2]):
        assert_packs_alike(declare("csr"), RawMatrix("csr", offsets, matrix.indices, matrix.data, matrix.shape))
    with pytest.raises(Error, match="A: duplicate entries add up to more than 64 bits"):
        Intake(declare("csr", "i64")).pack(Tensor(np.zeros((2, 4096), int), np.full(4096, 2**52), (1, 1)))
    with pytest.raises(Error, match="A: it has the coordinate 89999, but crdWidth = 16"):
        Intake(declare(SHORT)).pack(sparse.csr_array(np.ones((1, 90000))))
    matrix.indices[7777] = 200
    with pytest.raises(Error, match=r"A: indices\[7777\] is 200, out of range"):
        Intake(declare("csr")).pack(matrix)


@pytest.mark.parametrize("encoding", ["csr", "ell"])
def test_an_update_follows_the_order_first_given(encoding):
    random, shape = np.random.default_rng(5), (70, 90)
    coords, x = entries(random, shape, "duplicates", count=70000), random.random(90)
    old, new = (sparse.coo_array((random.random(70000), tuple(coords)), shape) for _ in range(2))
    old.has_canonical_format = True  # It is never trusted.
    spec = f"kernel k(A: f64[M,K] {encoding}, x: f64[K]) -> (y: f64[M]) {{ y[i] = A[i,j] * x[j] }}"
    kernel = sparsec.compile(spec, "cpu")
    np.testing.assert_allclose(kernel(A=old, x=x), old @ x)
    bound = kernel.bind(A=old)
    bound.update(A=new.data)
    np.testing.assert_allclose(bound(x=x), new @ x)
