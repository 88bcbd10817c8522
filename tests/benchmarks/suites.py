"""Every suite, in the order in which they run. Two may share a name if they share no target."""

from sparsec.diagnostics import Error
from tests.benchmarks import costs, cpu_products, gpu_products, loading, programs, pruned, scaling, spgemm, tensor_cores

SUITES = (
    *cpu_products.SUITES,
    *gpu_products.SUITES,
    *spgemm.SUITES,
    *programs.SUITES,
    *tensor_cores.SUITES,
    *pruned.SUITES,
    *costs.SUITES,
    *scaling.SUITES,
    *loading.SUITES,
)


def suites_for(target, names=()):
    known = {suite.name: suite for suite in SUITES if target in suite.targets}
    for name in names:
        if name not in known:
            raise Error(f"there is no suite {name} for {target}; there are {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(names or known)]
