"""A child that is forked while other threads of its parent are at work."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsec
from sparsec.api import cache
from sparsec.runtime.executor.device_executor import DeviceExecutor
from sparsec.runtime.executor.host_executor import HostExecutor
from tests.api.specs import MATRIX, SPMV, VECTOR

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def passes_in_a_child(work):
    if not (child := os.fork()):
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            work()
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_amid_a_call(target, monkeypatch):
    product = sparsec.compile(SPMV, target).bind(A=MATRIX)
    executor, method = (HostExecutor, "call") if target == "cpu" else (DeviceExecutor, "run")
    inside, forked, run = threading.Event(), threading.Event(), getattr(executor, method)

    def pause_once(*arguments):
        if not inside.is_set():
            inside.set()
            forked.wait()
        return run(*arguments)

    def use():
        for factor in (2, 3, 4):
            assert_allclose(product(x=factor * VECTOR), factor * MATRIX @ VECTOR)
        assert_allclose(sparsec.compile(SPMV, target)(A=MATRIX, x=VECTOR), MATRIX @ VECTOR)

    monkeypatch.setattr(executor, method, pause_once)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(product, x=VECTOR)
        assert inside.wait(60)
        passed = passes_in_a_child(use)
        forked.set()
        assert_allclose(call.result(), MATRIX @ VECTOR)
    assert passed


def test_amid_compiling(monkeypatch, tmp_path):
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path))
    inside, compile_source = threading.Event(), cache.compile_source

    def linger_once(*arguments):
        if not inside.is_set():
            with cache.deep_recursion():
                inside.set()
                threading.Event().wait(0.2)
        return compile_source(*arguments)

    def use():
        assert_allclose(sparsec.compile(SPMV, "cpu", sizes={"K": 8})(A=MATRIX, x=VECTOR), MATRIX @ VECTOR)

    monkeypatch.setattr(cache, "compile_source", linger_once)
    with ThreadPoolExecutor() as pool:
        compiling = pool.submit(sparsec.compile, SPMV, "cpu")
        assert inside.wait(60)
        assert passes_in_a_child(use)
        assert_allclose(compiling.result()(A=MATRIX, x=VECTOR), MATRIX @ VECTOR)


def test_amid_launches_on_the_pool():
    total = sparsec.compile("kernel total(x: f64[N]) -> (s: f64) { s = x[i] }", "cpu")
    ones, done = np.ones(1 << 20), threading.Event()

    def use():
        assert total(x=ones) == 1 << 20

    def keep_busy():
        while not done.is_set():
            use()

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(keep_busy)
        passed = all(passes_in_a_child(use) for _ in range(5))
        done.set()
        busy.result()
    assert passed


def test_threads_that_start_at_once_share_one_runtime_and_one_pool():
    script = """
        import time
        from concurrent.futures import ThreadPoolExecutor
        from sparsec.runtime.devices.host import pool, runtime

        cached_code = runtime.cached_code
        runtime.cached_code = lambda *arguments: time.sleep(0.05) or cached_code(*arguments)
        with ThreadPoolExecutor(4) as threads:
            made = [threads.submit(make) for make in [runtime.runtime, lambda: pool.pool_of(2)] * 2]
        assert len({each.result() for each in made}) == 2
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)
