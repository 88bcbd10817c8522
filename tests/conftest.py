"""Fixtures that every test may use."""

import gc
import os
from functools import lru_cache
from pathlib import Path

import pytest

from sparsec import disk_cache
from sparsec.codegen.toolchain import Machine
from sparsec.runtime.devices.targets import open_device

pytest_plugins = ["tests.gpu_marker", "tests.mock_driver.plugin"]

GOLDEN = Path(__file__).with_name("golden")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files instead of comparing")


def pytest_collection_modifyitems(config, items):
    """A run that chooses no tests leaves out the slow ones, so that it takes under ten minutes on two cores."""
    options = config.option
    if not (options.file_or_dir or options.markexpr or options.keyword or options.update_golden):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow: pytest -m slow runs it"))


def pytest_collection_finish():
    """Compiling makes many small objects, and collecting among all that is imported took a fifth of the time."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def private_cache(request, tmp_path_factory):
    """Keep the tests out of the user's cache of compiled kernels. The workers of one run share theirs."""
    base = tmp_path_factory.getbasetemp()
    run = base.parent if hasattr(request.config, "workerinput") else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARSEC_CACHE_DIR", str(run / "kernels"))
        patch.setattr(disk_cache, "MAX_ENTRIES", 10_000)
        yield


@pytest.fixture(scope="session", autouse=True)
def llvm_once_a_module():
    """The command line has no cache, and pipelines often agree. LLVM's work depends on the machine and text alone."""
    with pytest.MonkeyPatch.context() as patch:
        for name in "optimize", "assembly", "object_code":
            patch.setattr(Machine, name, lru_cache(128)(getattr(Machine, name)))
        yield


@pytest.fixture(params=["cpu", "sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


@pytest.fixture
def use_threads(monkeypatch):
    """`use_threads(n)` holds for the kernels made after it. The CPU's device reads the variable only as it opens."""
    device = open_device("cpu")

    def use(count):
        monkeypatch.setenv("SPARSEC_NUM_THREADS", str(count))
        monkeypatch.setattr(device, "processors", count)

    return use


@pytest.fixture
def golden(request):
    """`golden(name, text)` holds the text to a file under tests/golden."""

    def compare(name, text):
        path = GOLDEN / name
        if request.config.getoption("--update-golden"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        assert text == path.read_text(encoding="utf-8"), "if the change is meant, run pytest --update-golden"

    return compare


@pytest.fixture
def data_folder():
    """Public matrices and other readers' test files, which are not part of the project."""
    if not (folder := os.environ.get("SPARSEC_TEST_DATA")):
        pytest.skip("SPARSEC_TEST_DATA is not set")
    return Path(folder)
