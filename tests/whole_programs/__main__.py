"""Draw whole programs, and hold each to a NumPy oracle and to itself. Failures are shrunk and printed as scripts."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.whole_programs.campaign import summary, try_seed
from tests.whole_programs.drawing import OPTIONAL_FORMS
from tests.whole_programs.isolation import Sandbox
from tests.whole_programs.variants import Mix


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.whole_programs", description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--jobs", type=int, default=1, help="how many processes compile and run")
    parser.add_argument("--variants", type=float, default=Mix.variants, help="the chance of each further way to run")
    parser.add_argument("--scheduled", type=float, default=Mix.scheduled, help="the chance of threads and vectors")
    parser.add_argument("--irregular", type=float, default=Mix.irregular, help="the chance of gathers, loops and such")
    parser.add_argument("--reference-only", action="store_true", help="compile nothing")
    parser.add_argument("--no-shrink", action="store_true", help="print only a line for each failure")
    parser.add_argument("--without", action="append", default=[], choices=OPTIONAL_FORMS, help="a form to leave out")
    options = parser.parse_args()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    seeds = list(reversed(range(options.first_seed, options.first_seed + options.count)))
    mix = Mix(
        options.variants, options.scheduled, tuple(options.without), options.irregular, not options.reference_only
    )

    def work(tally):
        with Sandbox() as sandbox:
            while (seed := _next(seeds)) is not None:
                if report := try_seed(seed, sandbox, tally, mix, not options.no_shrink):
                    print(report, flush=True)
                if seed % 500 == 499:
                    print(f"# reached seed {seed}", file=sys.stderr, flush=True)

    tallies = [Counter() for _ in range(options.jobs)]
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            list(pool.map(work, tallies))
        finally:
            seeds.clear()
    total = sum(tallies, Counter())
    print(f"# {summary(total)}")
    return 1 if total["failures"] else 0


def _next(seeds):
    try:
        return seeds.pop()
    except IndexError:
        return None


if __name__ == "__main__":
    sys.exit(main())
