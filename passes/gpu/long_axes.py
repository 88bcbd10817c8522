"""Few items with long loops, whose lengths are known before the launch: every item is cut into the same parts.

Where the loops run along memory, a block takes each part. Where the results do, as in a sum of columns, a thread takes
every n-th term of a few neighbouring results, so that a warp reads whole lines however narrow the operand is.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

from sparsec.ir.encodings import Diagonal
from sparsec.ir.loop import Body, For, Iterations, Kernel, Let, LevelWalk, Range
from sparsec.ir.node import find
from sparsec.ir.scalar import TRUE, ZERO, Const, Expr, Var, ceil_div, equal, maximum, minimum, product
from sparsec.ir.steps import Steps
from sparsec.passes.analysis.nests import collapsed, counts_up, is_on_host, most_trips, sole_loop
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder
from sparsec.passes.gpu.thread_mapping import ThreadMapping, with_cut_loops_shared
from sparsec.passes.schedule.phases import Cut, Phases
from sparsec.passes.schedule.rfactor import Partials
from sparsec.passes.schedule.split import interleaved
from sparsec.passes.schedule.stretches import Stretch
from sparsec.passes.schedule.wide_totals import LONGEST_CHAIN
from sparsec.passes.step_builder import StepBuilder, first_that_holds

_ASSUMED_PROCESSORS = 128
"""As on a large GPU. A smaller one loses little by more parts, and all of them get the same bits."""
_LEAST_A_BLOCK, _BLOCKS_A_PROCESSOR = 1024, 16
_LEAST_A_THREAD, _MOST_A_THREAD = 32, LONGEST_CHAIN // 2
_GROUPS_A_RESULT, _FEW_PARTS = 8, 256


@dataclass(frozen=True)
class LongAxes:
    """`phases` are those of one of the `items`. `mapping` has the loops that lanes share."""

    steps: StepBuilder
    lets: Body
    items: For
    phases: Phases
    mapping: ThreadMapping
    kernel_locals: Collection[Var]

    @staticmethod
    def of(steps: StepBuilder, lets: Body, items: For, mapping: ThreadMapping, local: Collection[Var]) -> LongAxes:
        """Raises `Declined`."""
        reduced = {loop.domain for loop in find(items.body, For) if loop.iterations is Iterations.REDUCTION}
        leading = _leading_loops(items)

        def is_long(loop: For) -> bool:
            is_short = most_trips(loop) < _LEAST_A_THREAD and not find(loop.body, For)
            if is_short or loop in leading or not counts_up(loop, local):
                return False
            if loop.iterations is Iterations.PARALLEL:
                return loop.domain in reduced or not find(loop.body, For)
            return loop.iterations is Iterations.REDUCTION and not _walks_diagonals(loop)

        axes = LongAxes(steps, lets, items, Phases.of(items.body, is_long, local), mapping, local)
        if not axes.phases.reductions or not is_on_host(axes._length, local):
            raise Declined("no reduction has a length that is known before the launch")
        return axes

    @cached_property
    def is_across(self) -> bool:
        """Whether lanes run along the results."""
        return any(loop.var.name in self.mapping.lane_loops for loop in self.phases.around)

    @property
    def pays(self) -> Expr:
        if self.is_across:
            is_few = self._results < _ASSUMED_PROCESSORS * minimum(
                self._length // 2, self.steps.target.resident_threads // 2
            )
            return (self._length >= 2 * _LEAST_A_THREAD) & is_few
        return (self._length >= 2 * _LEAST_A_BLOCK) & (self._results < _ASSUMED_PROCESSORS * _BLOCKS_A_PROCESSOR * 2)

    def cut(self) -> Steps:
        with self.steps.nested() as added:
            self._across() if self.is_across else self._along()
        return tuple(added)

    @cached_property
    def _stretches(self) -> dict[For, Stretch]:
        def joins(inner: For) -> bool:
            return inner.iterations is not Iterations.SEQUENTIAL and counts_up(inner, self.kernel_locals)

        names = self.steps.names
        return {loop: Stretch.of(collapsed(loop, names, joins) if joins(loop) else loop) for loop in self.phases.loops}

    @property
    def _length(self) -> Expr:
        return reduce(maximum, dict.fromkeys(stretch.length for stretch in self._stretches.values()))

    @property
    def _results(self) -> Expr:
        widths = (product(loop.domain.stop for loop in cut.around) for cut in self.phases.cuts)
        return self.items.domain.stop * reduce(maximum, dict.fromkeys(widths))

    def _along(self) -> None:
        steps, count, most = self.steps, self.items.domain.stop, _LEAST_A_BLOCK * _MOST_A_THREAD // 8
        wanted = ceil_div(Const(_ASSUMED_PROCESSORS * _BLOCKS_A_PROCESSOR), maximum(count, 1))
        fair = ceil_div(self._length, wanted * _LEAST_A_BLOCK) * _LEAST_A_BLOCK
        size = steps.define("chunk_size", minimum(fair, most))
        parts = steps.define("parts", ceil_div(self._length, size))
        partials = self.phases.partials(steps, count * parts)

        def clip(part: Expr, loop: For) -> Body:
            code = Builder(steps.names)
            code.add(self._stretches[loop].part(code, part * size, size, most))
            return code.body

        def total(cut: Cut) -> Body:
            return self._combined(partials[cut], parts)

        for phase in range(self.phases.count):
            self._add_parts(phase, parts, partials, clip, total, replace(self.mapping, whole_block=True))
        if self.phases.needs_finish:
            self._add_combining(self.phases.finish(total), parts)

    def _across(self) -> None:
        steps, length, phases = self.steps, self._length, self.phases
        # Many partial results are read one by one, each from a line of its own, so they get more terms.
        most = minimum(ceil_div(length, _LEAST_A_THREAD), maximum(length // (2 * _LEAST_A_THREAD), _FEW_PARTS))
        wanted = ceil_div(Const(2 * _ASSUMED_PROCESSORS * steps.target.resident_threads), maximum(self._results, 1))
        parts = steps.define("parts", maximum(minimum(most, wanted), ceil_div(length, _MOST_A_THREAD)))
        partials = phases.partials(steps, self.items.domain.stop * parts)
        kept: dict[Cut, Partials] = {}

        def clip(part: Expr, loop: For) -> Body:
            code, stretch = Builder(steps.names), self._stretches[loop]
            if stretch.inner:
                size = code.let("size", ceil_div(length, parts))
                code.add(stretch.part(code, part * size, size, _MOST_A_THREAD))
            else:
                code.add(replace(interleaved(stretch.loop, part, parts, steps.names), most_trips=_MOST_A_THREAD))
            return code.body

        def total(cut: Cut) -> Body:
            return kept[cut].loading(self.items.var) if cut in kept else self._combined(partials[cut], parts)

        for phase in range(phases.count):
            self._add_parts(phase, parts, partials, clip, total, self.mapping)
            if phase < phases.count - 1:  # A thread has too many partial results before it to combine them itself.
                totals = phases.partials(steps, self.items.domain.stop, phase)
                self._add_combining(phases.between(phase, partial(_storing, totals, self.items.var), total), parts)
                kept |= totals
        if phases.needs_finish:
            self._add_combining(phases.finish(total), parts)

    def _combined(self, partials: Partials, parts: Expr) -> Body:
        count, item = self.items.domain.stop, self.items.var
        return (partials.combined(partials.combining(Range(ZERO, parts), lambda part: part * count + item)),)

    def _add_parts(
        self,
        phase: int,
        parts: Expr,
        partials: Mapping[Cut, Partials],
        clip: Callable[[Expr, For], Body],
        total: Callable[[Cut], Body],
        mapping: ThreadMapping,
    ) -> None:
        count, code, number = self.items.domain.stop, Builder(self.steps.names), self.steps.names.var("number")
        code.add(Let(self.items.var, number % count))
        part = code.let("part", number // count)
        keep = partial(_storing, partials, number)
        code.add(*self.phases.part(phase, equal(part, 0), partial(clip, part), keep, total))
        body = with_cut_loops_shared(code.body, self.phases.around if mapping.whole_block else (), mapping)
        with self.steps.kernel("parts", schedule=self._without_cut_lanes(mapping)) as kernel:
            kernel.add(*self.lets, For(number, Range(ZERO, count * parts), body, self.phases.iterations))

    def _without_cut_lanes(self, mapping: ThreadMapping) -> ThreadMapping:
        """Kernels may spread a sum over lanes in different ways, so one that several phases work out stays whole."""
        loops = self.phases.loops
        return mapping.without_lanes_along(find(tuple(loops), For) if self.phases.count > 1 else loops)

    def _add_combining(self, body: Body, parts: Expr) -> None:
        steps, threads = self.steps, self.mapping.threads

        def joins(inner: For) -> bool:
            return inner.iterations is Iterations.PARALLEL and counts_up(inner, self.kernel_locals)

        def kernel(mapping: ThreadMapping) -> Steps:
            return (Kernel(steps.names.fresh("combine"), steps.label, (*self.lets, results), schedule=mapping),)

        results = collapsed(replace(self.items, body=body), steps.names, joins)
        few, many = ThreadMapping(threads, _GROUPS_A_RESULT), ThreadMapping(threads, whole_block=True)
        steps.add(*first_that_holds([(parts <= _FEW_PARTS, partial(kernel, few)), (TRUE, partial(kernel, many))]))


def _storing(partials: Mapping[Cut, Partials], number: Expr, cut: Cut) -> Body:
    return partials[cut].storing(number)


def _leading_loops(items: For) -> list[For]:
    """The parallel loops that hold all of an item's work."""
    inner = sole_loop(items.body)
    return [inner[1], *_leading_loops(inner[1])] if inner and inner[1].iterations is Iterations.PARALLEL else []


def _walks_diagonals(loop: For) -> bool:
    """A matrix with enough diagonals to share has more than enough rows."""
    walk = loop.domain
    return isinstance(walk, LevelWalk) and isinstance(walk.tensor.encoding.levels[walk.depth].axis, Diagonal)
