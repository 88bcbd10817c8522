"""From a pipeline string to the passes that will run: aliases expanded, order checked, lowering completed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparsec.diagnostics import SourceError, did_you_mean, error_at
from sparsec.ir.program import Program
from sparsec.passes.base import Pass, SchedulingPass, Stage
from sparsec.passes.constants.specialize_pattern import SpecializePattern, When
from sparsec.passes.gpu.compress_indices import CompressIndices
from sparsec.passes.manager.options import FLAG, format_pass, instantiate, options_of, read_value
from sparsec.passes.manager.pipeline_string import MODULE, Mention, Setting, Word, parse_pipeline
from sparsec.passes.manager.registry import (
    BACKENDS,
    GPU_CODEGEN,
    GPU_LIBGEN,
    SPARSIFICATION,
    VECTORIZATION,
    all_passes,
)
from sparsec.passes.manager.sparsifier import HANDED_ON, Sparsifier
from sparsec.passes.nvidia.gpu_target import GpuTarget
from sparsec.passes.sparsify.sparsification import Sparsification
from sparsec.passes.sweeps.sweeps import Sweeps
from sparsec.passes.tensor.lower_control import LowerControl, has_control
from sparsec.passes.tensor.repack.repack import Repack
from sparsec.passes.tensor.topk.lower_topk import LowerTopK, has_topk

_ENABLE_LIBGEN = "enable-gpu-libgen"


@dataclass(frozen=True)
class Planned:
    """A pass, and the place in the string that it came from, if any."""

    pass_: Pass
    mention: Mention | None = None

    @property
    def is_default(self) -> bool:
        """Whether it is a part of `sparsifier`."""
        return self.mention is not None and self.mention.name.text == Sparsifier.name


Plan = Sequence[Planned]


def plan_pipeline(text: str | None, backend: str, *, complete: bool, may_bind: bool = True) -> Plan:
    """The passes for a string, or the default ones. If `complete`, with the lowering that the string leaves undone."""
    planned: list[Planned] = []
    for mention in parse_pipeline(Sparsifier.name if text is None else text):
        if mention.name.text == Sparsifier.name:
            _add_sparsifier(planned, mention, backend, may_bind)
        else:
            _add_pass(planned, mention)
    planned.sort(key=lambda each: not isinstance(each.pass_, GpuTarget))
    _check_order(planned)
    for kind in _left_undone(planned, backend) if complete else ():
        _insert(planned, Planned(kind(optional=True)))
    return tuple(planned)


def with_control_lowered(plan: Plan, program: Program) -> Plan:
    """With `sweeps` and `lower-control` before the first pass that needs them, unless the string has the latter."""
    place = next((place for place, each in enumerate(plan) if not isinstance(each.pass_, GpuTarget | Sweeps)), None)
    if place is None or isinstance(plan[place].pass_, LowerControl) or not has_control(program):
        return plan
    lacking = (kind for kind in (Sweeps, LowerControl) if not any(isinstance(x.pass_, kind) for x in plan[:place]))
    return *plan[:place], *(Planned(kind(optional=True)) for kind in lacking), *plan[place:]


def with_topk_lowered(plan: Plan, program: Program) -> Plan:
    """The same for `lower-topk`, which follows those."""
    place = next((place for place, each in enumerate(plan) if each.pass_.name not in LowerTopK.after), None)
    if place is None or isinstance(plan[place].pass_, LowerTopK) or not has_topk(program):
        return plan
    return *plan[:place], Planned(LowerTopK(optional=True)), *plan[place:]


def format_plan(plan: Plan) -> str:
    """One line that plans the same passes again."""
    return f"{MODULE}({','.join(format_pass(each.pass_) for each in plan)})"


def _pass_named(name: Word) -> type[Pass]:
    if name.text not in all_passes():
        hint = did_you_mean(name.text.lstrip("-"), [*all_passes(), Sparsifier.name])
        raise error_at(name.span, f"unknown pass {name.text}", hint or "`sparsec passes` lists them")
    return all_passes()[name.text]


def _add_pass(planned: list[Planned], mention: Mention) -> None:
    kind, other_keys = _pass_named(mention.name), []
    if kind.name == GPU_CODEGEN and any(map(_is_no_threads, mention.settings)):
        _insert(planned, _libgen(mention, [each for each in mention.settings if not _is_no_threads(each)]))
        return
    if kind.name == SPARSIFICATION:
        if True in [read_value(each, FLAG) for each in _settings(mention, _ENABLE_LIBGEN)]:
            _insert(planned, _libgen(mention, _settings(mention, "optional")))
        kept = tuple(each for each in mention.settings if each.key.text != _ENABLE_LIBGEN)
        mention, other_keys = replace(mention, settings=kept), [_ENABLE_LIBGEN]
    planned.append(Planned(instantiate(kind, mention, other_keys), mention))


def _add_sparsifier(planned: list[Planned], mention: Mention, backend: str, may_bind: bool) -> None:
    options = instantiate(Sparsifier, mention)
    for kind in [GpuTarget] * (options.gpu_chip is not None) + BACKENDS[backend].default_passes:
        if (kind.name == VECTORIZATION and options.vl == 0) or (kind is Repack and options.repack is False):
            continue
        keys = [key for key, owner in HANDED_ON.items() if owner == kind.name]
        given = [key for key in keys if getattr(options, options_of(Sparsifier)[key].field) is not None]
        made = instantiate(kind, own := replace(mention, settings=tuple(_settings(mention, *given))))
        if isinstance(made, Repack):
            made = replace(made, bound=options.repack or may_bind)
        if isinstance(made, CompressIndices | Sparsification | Sweeps):
            made = replace(made, bound=may_bind if options.repack is None else options.repack)
        if isinstance(made, SpecializePattern):
            made = replace(made, when=When.FASTER)
        planned.append(Planned(replace(made, optional=True), own))
    if options.enable_gpu_libgen:
        _insert(planned, _libgen(mention, _settings(mention, "optional")))


def _settings(mention: Mention, *keys: str) -> list[Setting]:
    return [each for each in mention.settings if each.key.text in keys]


def _is_no_threads(setting: Setting) -> bool:
    return setting.key.text == "num-threads" and setting.value is not None and setting.value.text == "0"


def _libgen(alias: Mention, settings: Sequence[Setting]) -> Planned:
    mention = Mention(replace(alias.name, text=GPU_LIBGEN), tuple(settings))
    return Planned(instantiate(_pass_named(mention.name), mention), mention)


def _insert(planned: list[Planned], new: Planned) -> None:
    """Put a pass that was not named in its usual place: before the first one that usually follows it."""
    order = list(all_passes())
    later = set(order[order.index(new.pass_.name) + 1 :])
    earliest = max((place + 1 for place, each in enumerate(planned) if _precedes(each.pass_, new.pass_)), default=0)
    places = range(earliest, len(planned))
    planned.insert(next((place for place in places if planned[place].pass_.name in later), len(planned)), new)


def _precedes(first: Pass, second: Pass) -> bool:
    """Whether `first` may not come later than `second`."""
    if first.stage is second.stage is Stage.LOWER:  # Each may leave work for the next, so they have one order.
        order = list(all_passes())
        return order.index(first.name) < order.index(second.name)
    return first.stage < second.stage or (first.stage == second.stage and first.name in second.after)


def _left_undone(planned: Plan, backend: str) -> list[type[Pass]]:
    done = {each.pass_.name for each in planned if not _leaves_statements_out(each.pass_)}
    needed = (SPARSIFICATION, BACKENDS[backend].scheduler.name)
    lowering = [kind for kind in BACKENDS[backend].default_passes if kind.name in needed or kind.stage is Stage.LOWER]
    return [kind for kind in lowering if kind.name not in done]


def _leaves_statements_out(pass_: Pass) -> bool:
    return pass_.stage is Stage.SCHEDULE and isinstance(pass_, SchedulingPass) and bool(pass_.on)


def _check_order(planned: Plan) -> None:
    for place, current in enumerate(planned):
        earlier = planned[:place]
        names = {each.pass_.name for each in earlier}
        if current.pass_.stage > Stage.SPARSIFY and SPARSIFICATION not in names:
            raise _misplaced(current, f"{SPARSIFICATION} must come before {current.pass_.name}")
        for other in earlier:
            # Tensor passes may take turns: one that has had its turn may run again.
            is_repeat = current.pass_.name in names and other.pass_.stage is Stage.TENSOR
            if _precedes(current.pass_, other.pass_) and not is_repeat:
                raise _misplaced(current, f"{_called(current)} must come before {_called(other)}")


def _called(planned: Planned) -> str:
    return planned.pass_.name + f" (part of {Sparsifier.name})" * planned.is_default


def _misplaced(planned: Planned, message: str) -> SourceError:
    usual = [name for name, kind in all_passes().items() if kind.stage < Stage.LOWER and kind is not GpuTarget]
    span = planned.mention.name.span if planned.mention else None
    return error_at(span, message, f"the usual order is {', '.join(usual)}")
