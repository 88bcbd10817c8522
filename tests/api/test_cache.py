"""The disk cache of compiled kernels."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose

import sparsec
from sparsec import disk_cache
from sparsec.api import cache
from sparsec.runtime.devices.host.runtime import runtime
from tests.api.specs import VECTOR

SUM = "kernel add(a: f64[K], x: f64[K]) -> (y: f64[K]) { y[i] = a[i] + x[i] }"


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    runtime()  # This has an entry too.
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path / "cache"))
    made, compile_source = [], cache.compile_source
    monkeypatch.setattr(cache, "compile_source", lambda *given: made.append(given) or compile_source(*given))
    return made


def check(target="cpu", **options):
    assert_allclose(sparsec.compile(SUM, target, **options)(a=VECTOR, x=VECTOR), 2 * VECTOR)


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_an_entry_is_reused_and_rebuilt_if_damaged(target, compilations, tmp_path):
    check(target)
    check(target)
    assert len(compilations) == 1
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    check(target)
    check(target)
    assert len(compilations) == 2


def test_the_key_covers_options_constants_and_the_compiler(compilations, monkeypatch):
    for options in ({}, {"deterministic": True}, {"sizes": {"K": 8}}, {"pipeline": "sparsification"}):
        check(**options)
    for factor in (1, 2, 2):
        sparse = sparsec.Tensor([1], [factor], [2])
        assert sparsec.compile(SUM, "cpu", const={"a": sparse})(x=[1, 1]).tolist() == [1, 1 + factor]
    monkeypatch.setattr(cache, "compiler_digest", lambda: "edited")
    check()
    assert len(compilations) == 7


def test_warnings_are_given_again(compilations):
    for _ in range(2):
        with pytest.warns(sparsec.SparsecWarning, match="sparsification"):
            check("sim", pipeline="sparsification,sparsification")
    assert len(compilations) == 1


@pytest.mark.usefixtures("compilations")
def test_an_unwritable_cache_is_no_error(tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    check()


def test_concurrent_writers_leave_one_whole_entry(compilations, tmp_path):
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(check, ["cpu"] * 3))
    compilations.clear()
    check()
    assert (compilations, len(list((tmp_path / "cache").iterdir()))) == ([], 1)


@pytest.mark.usefixtures("compilations")
def test_old_entries_make_room_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_ENTRIES", 2)
    check()
    (tmp_path / "cache" / "mine.kernel").touch()
    check(deterministic=True)
    check(sizes={"K": 8})
    assert sorted(len(path.stem) for path in (tmp_path / "cache").iterdir()) == [4, 64]


def test_a_process_whose_source_has_changed_stores_nothing(compilations, monkeypatch):
    monkeypatch.setattr(disk_cache, "IMPORTED_AT", 0.0)
    check()
    check()
    assert len(compilations) == 2


def test_another_threads_warning_is_not_cached(compilations, monkeypatch):
    endless = sparsec.compile("kernel up(a: f64) -> (x: f64) { x = a\n repeat 2 while x > 0 { x += 1 } }", "cpu")
    compile_source = cache.compile_source

    def while_another_warns(*given):
        with ThreadPoolExecutor() as pool:
            pool.submit(endless, a=1).result()
        return compile_source(*given)

    monkeypatch.setattr(cache, "compile_source", while_another_warns)
    with pytest.warns(sparsec.SparsecWarning, match="repeat"):
        check()
    with warnings.catch_warnings(action="error"):
        check()
