"""Programs that a GPU or its driver cannot run are refused when they are loaded, with the cause and a way out."""

import re

import numpy as np
import pytest

import sparsec
from sparsec.ir.scalar import FALSE, ONE
from sparsec.ir.steps import Branch, Launch, Loop, Prepare
from sparsec.runtime.devices.cuda.compatibility import check_program
from sparsec.runtime.devices.cuda.probe import Gpu
from sparsec.runtime.devices.cuda.versions import Version, cuda_for_ptx
from sparsec.targets.chips import CHIPS
from tests.support import SAMPLES, assert_assembles, for_gpu, without_checksum

DEEP_RING = "sparsification,tile{sizes=i:128,j:256,k:64},promote,tensorize,pipeline{g2s-stages=3}"
STATIC = """.version 7.0
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 dynamic[];
.shared .align 4 .f32 common[10][100];
.shared .align 4 .b8 unused[9000];
.visible .entry both() {
  .reg .b32 %r; .shared .align 16 .v4 .b32 own[50];
  ld.volatile.shared.u32 %r, [common]; st.volatile.shared.u32 [own], %r; // unused
}
.visible .entry neither() { .reg .b32 %r; ld.volatile.shared.u32 %r, [dynamic]; }
"""


def gpu(capability, driver=(13, 0)):
    return Gpu("Card", capability, CHIPS[f"sm_{capability}"].shared_bytes, Version(*driver))


def compiled(sample, chip, pipeline=None):
    return for_gpu(SAMPLES / f"{sample}.spec", chip, pipeline=pipeline)


def check(card, *compiling):
    artefact = compiled(*compiling)
    check_program(card, artefact.code, artefact.manifest.steps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("card", "sample", "chip", "pipeline", "cause"),
    [
        (gpu(80), "spmv", "sm_90", None, r"for sm_90, which this GPU \(Card, sm_80\) cannot run"),
        (gpu(100), "block_sparse", "sm_90", None, "for sm_90a, which"),
        (gpu(86), "matmul", "sm_80", DEEP_RING, r"needs 147,\d+ bytes of shared memory, .* has 101,376"),
        (gpu(90, (12, 2)), "block_sparse", "sm_90", None, r"tensor maps, which need .* 12\.4 .* for CUDA 12\.2"),
        (gpu(80, (12, 4)), "two_four", "sm_80", None, r"PTX 8\.5, which needs .* 12\.5 .* for CUDA 12\.4"),
        (gpu(120, (12, 6)), "spmv", "sm_120", None, r"PTX 8\.7, which needs a driver for CUDA 12\.8"),
    ],
)
def test_each_refusal_names_a_chip_that_would_do(card, sample, chip, pipeline, cause):
    with pytest.raises(sparsec.Error, match=cause) as refusal:
        check(card, sample, chip, pipeline)
    check(card, sample, re.search(r"--gpu-chip (\w+)", str(refusal.value))[1], None)


@pytest.mark.parametrize(
    ("card", "chip"),
    [(gpu(90, (12, 4)), "sm_90"), (gpu(90, (11, 8)), "sm_89"), (gpu(89, (11, 7)), "sm_87"), (gpu(120), "sm_120")],
)
def test_the_default_chip_suits_the_driver(card, chip):
    assert card.chip == chip
    check(card, "block_sparse", chip, None)


def test_chips_of_one_kind_and_of_one_family():
    targets = ["sm_90", "sm_90a", "sm_100a", "sm_100f", "sm_103"]
    assert [list(filter(gpu(capability).runs, targets)) for capability in (90, 100, 103, 120)] == [
        ["sm_90", "sm_90a"],
        ["sm_90", "sm_100a", "sm_100f"],
        ["sm_90", "sm_100f", "sm_103"],
        ["sm_90", "sm_103"],
    ]


def test_the_driver_that_each_ptx_needs():
    found = [str(cuda_for_ptx(version)) for version in (63, 70, 78, 80, 85, 87, 88, 90, 91)]
    assert found == ["10.0", "11.0", "11.8", "12.0", "12.5", "12.8", "12.9", "13.0", "13.1"]


def test_static_shared_memory_counts_as_ptxas_counts_it():
    static, card = int(re.search(r"(\d+) bytes smem", assert_assembles(STATIC))[1]), gpu(86)
    room = card.shared_bytes - static
    fitting = Launch("both", ONE, 32, room, ()), Launch("neither", ONE, 32, card.shared_bytes, ())
    check_program(card, STATIC.encode(), fitting)
    hidden = Loop(ONE, (), FALSE, (Branch(FALSE, (), (Prepare((Launch("both", ONE, 32, room + 1, ()),)),)),))
    with pytest.raises(sparsec.Error, match="both needs 101,377 bytes"):
        check_program(card, STATIC.encode(), (hidden,))


def test_comments_are_not_read():
    check_program(gpu(80), f"// .target sm_120\n/* .version 9.9\n*/{STATIC}".encode(), ())


@pytest.mark.parametrize(
    ("settings", "compiling", "cause"),
    [
        ({"capability": 100}, ("block_sparse", "sm_90"), "for sm_90a, which"),
        ({"capability": 86}, ("matmul", "sm_80", DEEP_RING), "has 101,376"),
        ({"version": 12020}, ("block_sparse", "sm_90"), "tensor maps"),
        ({"version": 12040}, ("two_four", "sm_80"), "PTX 8.5"),
    ],
)
def test_a_file_is_refused_when_it_is_opened(mock_gpu, tmp_path, settings, compiling, cause):
    card, path = mock_gpu(**settings), tmp_path / "kernel.ptx"
    ptx = without_checksum(compiled(*compiling).code.decode())
    path.write_text(ptx.replace('"chip": "sm_90a"', '"chip": "sm_90"'))  # As older files say.
    with pytest.raises(sparsec.Error, match=cause):
        sparsec.compile(path, "cuda")
    assert not card.log


def test_tiles_run_on_a_driver_without_tensor_maps(mock_gpu):
    mock_gpu(capability=90, version=12020)
    a, b = np.eye(64, dtype=np.float16), np.arange(512, dtype=np.float16).reshape(64, 8)
    assert np.array_equal(sparsec.compile(SAMPLES / "block_sparse.spec", "cuda")(A=a, B=b), b)


def test_tensor_maps_ask_for_cuda_bindings_at_once(on_mock, tmp_path):
    (tmp_path / "kernel.ptx").write_text(compiled("block_sparse", "sm_90").code.decode())
    opening = "import sparsec; sparsec.compile('kernel.ptx', 'cuda')"
    assert (
        "need cuda-bindings; in sparsec's clone" in on_mock("python", "-c", opening, cwd=tmp_path, hide=["cuda"]).stderr
    )
