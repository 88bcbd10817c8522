"""Looking at what the tensor passes make of a spec."""

from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.ir.loop import Kernel
from sparsec.ir.node import find
from sparsec.ir.printer import format_node
from sparsec.ir.tensor import Assign

SPARSIFIED = "canonicalize{optional},fuse{optional},sparsification"


def compiled(spec, pipeline, **sizes):
    return compile_source(Source("test.spec", spec), Options("cpu", pipeline=pipeline, sizes=sizes), complete=False)


def statements(spec, pipeline, **sizes):
    return [format_node(each).partition("  #")[0] for each in find(compiled(spec, pipeline, **sizes).lowered, Assign)]


def kernels(spec, pipeline=SPARSIFIED, **sizes):
    return find(compiled(spec, pipeline, **sizes).lowered, Kernel)


def reasons(spec, pipeline):
    return {remark.label: remark.text for remark in compiled(spec, pipeline).remarks if not remark.applied}
