"""PyTorch's tensors: on the host, on a GPU, and on the CPU taken for a device, which runs the GPU's code for them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsec
from sparsec import Error
from tests.api.specs import MATRIX, SCALE, SPMV, VECTOR
from tests.api.torch_device import take_cpu_for_a_device

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*:UserWarning")

WANTED = MATRIX @ VECTOR
LAYOUTS = {
    "csr": lambda dense: dense.to_sparse_csr(),
    "csc": lambda dense: dense.to_sparse_csc(),
    "coo": lambda dense: dense.to_sparse_coo(),
    "bsr(2, 2)": lambda dense: dense.to_sparse_bsr((2, 2)),
    "dcsr": lambda dense: dense.to_sparse_bsc((3, 2)),
    "colmajor": lambda dense: dense,
}


class Place:
    def __init__(self, name):
        self.name, self.target = name, "cuda" if name == "cuda" else "cpu"

    def tensor(self, data, dtype=None):
        return torch.tensor(data, dtype=dtype, device=self.target)

    def fetch(self, result):
        assert isinstance(result, torch.Tensor) == (self.name != "host")
        if self.name != "host":
            return result.to_dense().cpu().numpy()
        return result.toarray() if hasattr(result, "toarray") else result


@pytest.fixture(params=["host", "cpu as a device", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.hardware])])
def place(request, monkeypatch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")
    if request.param == "cpu as a device":
        take_cpu_for_a_device(monkeypatch)
    return Place(request.param)


@pytest.mark.parametrize("encoding", LAYOUTS)
def test_every_layout_in_and_the_declared_one_out(encoding, place):
    scale = sparsec.compile(SCALE.format(encoding), place.target)
    for convert in LAYOUTS.values():
        result = scale(A=convert(place.tensor(MATRIX.toarray())), s=place.tensor(2))
        assert_allclose(place.fetch(result), 2 * MATRIX.toarray())


def test_strides_types_out_and_update(place):
    product = sparsec.compile(SPMV, place.target).bind(A=place.tensor(MATRIX.toarray()).to_sparse_csr())
    shifted, strided = place.tensor([0, *VECTOR])[1:], place.tensor(np.repeat(VECTOR, 2))[::2]
    for x in (shifted, strided, *(place.tensor(VECTOR, t) for t in (torch.bfloat16, torch.int8, torch.complex64))):
        assert_allclose(place.fetch(product(x=x)), MATRIX @ VECTOR)
    product.update(A=place.tensor(2 * MATRIX.data))
    for out in (place.tensor(np.full(12, np.nan)), place.tensor(np.full(24, np.nan))[::2]):
        assert product(x=strided, out=out) is out
        assert_allclose(out.cpu(), 2 * MATRIX @ VECTOR)
        assert out._version > 0


def test_repeated_calls_in_place(place):
    product = sparsec.compile(SPMV, place.target).bind(A=MATRIX)
    x, out = place.tensor(VECTOR), place.tensor(np.zeros(12))
    for factor in (1, 2, 3):
        assert_allclose(
            [place.fetch(product(x=factor * x)), product(x=x, out=out).cpu()], np.outer([factor, 1], WANTED)
        )
    with pytest.raises(Error, match="out is broadcast"):
        product(x=x, out=out[:1].expand(12))
    product(x=x)
    with pytest.raises(Error, match="x requires a gradient"):
        product(x=x.requires_grad_())


def test_tensors_are_saved(tmp_path):
    for tensor in (torch.eye(2, dtype=torch.bfloat16), torch.eye(2).to_sparse_csr()):
        sparsec.save(tmp_path / "eye.npy", tensor)
        assert np.load(tmp_path / "eye.npy").tolist() == [[1, 0], [0, 1]]


def test_unsorted_duplicates_and_lazy_conjugates(place):
    spmv = sparsec.compile(SPMV.replace("f64", "c128"), place.target, pipeline="sparsification")
    parts = [place.tensor(part) for part in ([0, 3], [1, 0, 1], [1.0, 2.0, 4.0])]
    matrix = torch.sparse_csr_tensor(*parts, (1, 2), check_invariants=False)
    assert place.fetch(spmv(A=matrix, x=place.tensor([1j, 1], torch.complex128).conj())).tolist() == [5 - 2j]


@pytest.mark.parametrize(("offsets", "columns"), [([0, 1, 2], [0, 2]), ([0, 1, 2], [-1, 0]), ([0, 9, 2], [0, 1])])
def test_damaged_tensors_are_refused(offsets, columns, place):
    parts = [place.tensor(part) for part in (offsets, columns, [1.0, 1.0])]
    with pytest.raises(Error, match="A: ind"):
        sparsec.compile(SPMV, place.target).bind(A=torch.sparse_csr_tensor(*parts, (2, 2), check_invariants=False))


@pytest.mark.parametrize("encoding", ["csr", "coo"])
def test_a_pattern_on_the_device_is_validated_with_one_wait(encoding, place, monkeypatch):
    spmv = sparsec.compile(SPMV.replace("csr", encoding), place.target, pipeline="sparsification")
    A, x, waits = LAYOUTS[encoding](place.tensor(MATRIX.toarray())), place.tensor(VECTOR), []
    with monkeypatch.context() as patch:
        for name in "__bool__", "__int__":
            fetch = getattr(torch.Tensor, name)
            patch.setattr(torch.Tensor, name, lambda self, fetch=fetch: waits.append(self) or fetch(self))
        y = spmv(A=A, x=x)
    assert len(waits) == (place.name != "host")
    assert_allclose(place.fetch(y), WANTED)


def test_gradients_and_values_that_do_not_fit_are_refused(place):
    product = sparsec.compile(SPMV.replace("f64", "f32"), place.target, pipeline="sparsification").bind(A=MATRIX)
    with pytest.raises(Error, match="x requires a gradient"):
        product(x=place.tensor(VECTOR).requires_grad_())
    with pytest.raises(Error, match="too large for f32"):
        product(x=place.tensor(VECTOR * 1e300))


@pytest.mark.parametrize("encoding", ["csr", "csc", "coo", "bsr(2, 2)", "dense"])
def test_false_and_padding_are_not_true(encoding, place):
    spec = f"kernel ones(A: bool[M, N] {encoding}) -> (B: i32[M, N]) {{ B[i, j] = A[i, j] }}"
    ones = sparsec.compile(spec, place.target)
    for dtype, wanted in ((torch.bool, [[1, 0], [0, 1]]), (torch.float32, [[1, 1], [0, 1]])):
        rows = torch.sparse_csr_tensor(*map(place.tensor, ([0, 2, 3], [0, 1, 1])), place.tensor([1, 0, 1], dtype))
        for listed in (rows, rows.to_sparse_coo(), rows.to_sparse_csc()):
            assert place.fetch(ones(A=listed)).tolist() == wanted
        dense = np.array([[1, 0, 0, 0, 1, 1], [0, 0, 0, 1, 0, 1]])
        for blocks in (
            place.tensor(dense, dtype).to_sparse_bsr((2, 2)),
            place.tensor(dense, dtype).to_sparse_bsc((2, 3)),
        ):
            assert place.fetch(ones(A=blocks)).tolist() == dense.tolist()


def test_update_takes_the_values_of_blocks_by_column(place):
    blocks = place.tensor(MATRIX.toarray()).to_sparse_bsc((3, 2))
    product = sparsec.compile(SPMV, place.target).bind(A=blocks)
    product.update(A=2 * blocks.values())
    assert_allclose(place.fetch(product(x=place.tensor(VECTOR))), 2 * WANTED)


def test_outs_may_interleave_but_not_overlap(place):
    spec = "kernel two(x: f64[M, N]) -> (a: f64[M, N], b: f64[M, N]) { a[i, j] = x[i, j]\n b[i, j] = -x[i, j] }"
    two, x = sparsec.compile(spec, place.target), place.tensor([[1, 2], [3, 4]], torch.float64)
    room = place.tensor(np.zeros((2, 4)))
    for out in ((room[:, :2], room[:, 1:3]), (room.as_strided((2, 2), (1, 1)), None), (x, x.T)):
        with pytest.raises(Error, match="overlap"):
            two(x=x, out=out)
    two(x=x, out=(room[:, ::2], room[:, 1::2]))
    assert room.tolist() == [[1, -1, 2, -2], [3, -3, 4, -4]]


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_a_masked_tensor_is_refused():
    x = torch.masked.masked_tensor(torch.ones(8), torch.arange(8) > 3)
    with pytest.raises(Error, match="x is a masked tensor"):
        sparsec.compile(SPMV, "cpu")(A=MATRIX, x=x)
