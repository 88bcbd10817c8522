"""Check and time sparsec beside its peers, and hold the figures to the project's targets.

Without a SUITE, runs all that suit the target. Real matrices come from the folder `real` in SPARSEC_TEST_DATA. Exits
with 1 if a case fails or a result is wrong, and otherwise with 3 if a target is missed.
"""

import argparse
import sys

from sparsec.cli.console import Status, table
from sparsec.diagnostics import Error
from sparsec.measure.hardware import copy_bandwidth, hardware_name
from sparsec.runtime import targets
from sparsec.runtime.paths import check_writable
from tests.benchmarks.harness import Machine
from tests.benchmarks.report import Report
from tests.benchmarks.runner import isolated_rows
from tests.benchmarks.suites import SUITES, suites_for


def parser():
    listing = table([[suite.name, " ".join(suite.targets), suite.title] for suite in SUITES], "  ")
    parser = argparse.ArgumentParser(
        "python -m tests.benchmarks",
        description=__doc__,
        epilog=f"suites:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE")
    parser.add_argument("--target", choices=["auto", *targets.TARGETS], default="auto")
    parser.add_argument("--only", action="append", default=[], metavar="MATRIX", help="run only this matrix's cases")
    parser.add_argument("--json", metavar="FILE", help="keep the results there, as they come")
    parser.add_argument("--tiny", action="store_true", help="only show that it all works; sim implies it")
    parser.add_argument("--best", action="store_true", help="compare the best batches, which suits a busy machine")
    parser.add_argument("--budget", type=float, default=0.3, metavar="SECONDS", help="the time to spend on a side")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="for a case: 180 on a GPU, else 600")
    return parser


def run(options):
    target = targets.resolve(options.target)
    suites, tiny = suites_for(target, options.suites), options.tiny or target == "sim"
    if options.json:
        check_writable(options.json)
    report = Report(options.json, "best" if options.best else "median", judged=not tiny)
    bandwidth = None if tiny else copy_bandwidth(target)
    report.introduce({"target": target, "hardware": hardware_name(target), "bandwidth": bandwidth, "tiny": tiny})
    machine, current = Machine(target, tiny, 0 if tiny else options.budget), None
    for suite, row in isolated_rows(suites, machine, options.only, options.timeout or _timeout(target)):
        if current not in (None, suite):
            report.summarize(current)
        report.add(current := suite, row)
    if current is None:
        raise Error(f"no case has the matrix {' or '.join(options.only)}")
    report.summarize(current)
    if report.missed:
        print("\nTargets missed:", *report.missed, sep="\n  ")
    return Status.REFUSED if report.has_failed else Status.MISMATCH if report.missed else Status.DONE


def _timeout(target):
    return 180 if target == "cuda" else 600


def main(arguments=None):
    try:
        return int(run(parser().parse_args(arguments)))
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return int(Status.REFUSED)


if __name__ == "__main__":
    sys.exit(main())
