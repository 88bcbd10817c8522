"""A spec or a PTX file, made ready to run on the target that the command line asks for."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.api import Kernel
from sparsec.cli.console import say
from sparsec.cli.settings import Settings
from sparsec.diagnostics import Error, check_names
from sparsec.driver import compile_source, deep_recursion, embedded_spec, parse_source, read_source
from sparsec.ir.program import Program
from sparsec.manifest.comment import from_ptx, has_manifest
from sparsec.manifest.manifest import Manifest
from sparsec.runtime.devices import targets
from sparsec.targets.chips import CHIPS, capability_of


@dataclass(frozen=True)
class Runnable:
    """`sizes` are those fixed so far: when it was compiled, or on this command line."""

    name: str
    manifest: Manifest
    code: bytes
    target: str
    sizes: dict[str, int]

    @property
    def where(self) -> str:
        return self.target + (f" ({self.manifest.chip})" if self.manifest.chip else "")

    def kernel(self) -> Kernel:
        return Kernel(self.manifest, self.code, self.target, self.sizes)

    def program(self) -> Program:
        """As the front end gives it, for the reference evaluator."""
        return parse_source(*embedded_spec(self.manifest, self.name))[0]


def load_runnable(path: str, settings: Settings) -> Runnable:
    """The target is resolved first, so that a missing GPU is reported before any work is done."""
    source = read_source(path)
    target = targets.resolve(settings.target)
    if not (path.lower().endswith(".ptx") or has_manifest(source.text)):
        compilation = settings.compile(source)
        return Runnable(path, compilation.manifest, compilation.binary, target, dict(compilation.origin.sizes))
    with deep_recursion():
        manifest = from_ptx(source.text, path)
    _check_settings(path, manifest, settings)
    sizes = {**manifest.origin.sizes, **settings.sizes}
    if targets.kind_of(target).backend == "nvidia":
        return Runnable(path, manifest, source.text.encode(), target, sizes)
    reason = "no GPU is usable" if settings.target == "auto" else "the CPU cannot run PTX"
    say(f"note: {reason}, so the spec in {path} is compiled for the CPU; --target sim would run the PTX itself")
    spec, options = embedded_spec(manifest, path)
    compilation = compile_source(spec, replace(options, target=target, may_bind=settings.may_bind), settings.tracer)
    return Runnable(path, compilation.manifest, compilation.binary, target, sizes)


def _names_of(chip: str | None) -> list[str]:
    """Asking for sm_90 may give a file for sm_90a, and files that say sm_90 may hold code for sm_90a."""
    return [name for name in CHIPS if chip and capability_of(name) == capability_of(chip)]


def _check_settings(path: str, manifest: Manifest, settings: Settings) -> None:
    origin = manifest.origin
    changes = {
        "--pass-pipeline": settings.pipeline is not None,
        "--const": bool(settings.const),
        "--type": not settings.types.items() <= origin.types.items(),
        "--kernel": settings.kernel not in (None, manifest.name),
        "--gpu-chip": settings.gpu_chip not in (None, *_names_of(manifest.chip)) and settings.target != "cpu",
        "--deterministic": settings.deterministic and not origin.deterministic,
    }
    check_names(settings.sizes, manifest.size_names(), f"{manifest.name} has no size")
    for option, differs in changes.items():
        if differs:
            raise Error(f"{option} cannot change {path}, which is compiled already; give it to `sparsec compile`")
