"""Run cases so that none can stop the rest.

They run in a process of their own. If one crashes it, hangs, or leaves the GPU's context broken, a new process takes
up the next case.
"""

import multiprocessing
from contextlib import closing
from dataclasses import asdict

from sparsec.diagnostics import Error
from tests.benchmarks.harness import Absent, Case, Row, describe


def events(suites, machine, only=(), skipped=0):
    """("start", the suite's number, a case's labels) and then ("end", that number, its row), for each case."""
    cases = ((number, case) for number, suite in enumerate(suites) for case in _cases(suite, machine, only))
    for count, (number, case) in enumerate(cases):
        if count < skipped:
            continue
        labels = {"matrix": case.matrix, "variant": case.variant}
        yield "start", number, labels
        try:
            machine.tidy()
            row = case.run()
        except Exception as fault:
            row = _row_of(fault)
        yield "end", number, labels | asdict(row)
        if row.failed and not _is_sound(machine):
            yield "broken", number, labels


def isolated_rows(suites, machine, only, timeout):
    """Each case's suite and row."""
    done = 0
    while True:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("spawn").Process(target=_work, args=(sender, suites, machine, only, done))
        process.start()
        sender.close()
        kind, number, contents = "end", 0, {}
        try:
            while kind != "broken":
                if not receiver.poll(timeout):
                    raise EOFError(f"it took over {timeout:g} s")
                kind, number, contents = receiver.recv()
                if kind == "finished":
                    return
                if kind == "end":
                    done += 1
                    yield suites[number], contents
        except EOFError as fault:
            process.join(0 if fault.args else timeout)
            cause = str(fault) or f"its process ended with status {process.exitcode}"
            if kind != "start":
                raise Error(f"the benchmarks stopped between two cases: {cause}") from None
            done += 1
            yield suites[number], contents | asdict(Row(failed={"the case": cause}))
        finally:
            process.kill()
            process.join()
            receiver.close()


def _work(sender, *arguments):
    with closing(sender):
        for event in events(*arguments):
            sender.send(event)
        sender.send(("finished", 0, {}))


def _cases(suite, machine, only):
    try:
        return [case for case in suite.cases(machine) if not only or case.matrix in only]
    except Exception as fault:
        row = _row_of(fault)
        return [Case("", "", lambda: row)]


def _row_of(fault):
    if isinstance(fault, Absent | ModuleNotFoundError):
        return Row(absent={"the case": str(fault)})
    return Row(failed={"the case": describe(fault)})


def _is_sound(machine):
    try:
        machine.synchronize()
    except Error:
        return False
    return True
