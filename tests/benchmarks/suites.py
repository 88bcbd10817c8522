"""Every suite, in the order in which they run. Two may share a name if they share no target."""

from tests.benchmarks import (
    assembly,
    costs,
    cpu_products,
    everyday,
    gathers,
    gpu_products,
    gpu_solves,
    growth,
    krylov,
    loading,
    programs,
    pruned,
    scaling,
    searches,
    skew,
    solves,
    spgemm,
    tensor_cores,
    truss,
)
from tests.benchmarks.bandwidth import BANDWIDTH
from tests.benchmarks.runner import Stage

_HEADLINE = (*everyday.SUITES, *cpu_products.SUITES, *gpu_products.LARGE_SUITES, *tensor_cores.SUITES)
_OTHERS = (
    *gpu_products.REAL_SUITES,
    *gpu_solves.SUITES,
    *spgemm.SUITES,
    *assembly.SUITES,
    *solves.SUITES,
    *truss.SUITES,
    *gathers.SUITES,
    *programs.SUITES,
    *searches.SUITES,
    *krylov.SUITES,
    *skew.SUITES,
    *costs.SUITES,
    *scaling.SUITES,
    *growth.SUITES,
    *loading.SUITES,
)
SUITES = (*_HEADLINE, *_OTHERS, *pruned.SUITES)


def stages_for(target):
    """The headline ratios, the others, and last the unrolled code, which is by far the slowest to assemble."""
    groups = (BANDWIDTH, *_HEADLINE), _OTHERS, pruned.SUITES
    return [Stage(tuple(suite for suite in group if target in suite.targets)) for group in groups]
