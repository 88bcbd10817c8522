"""Fuzz the file readers: the only outcomes allowed are contents or an `Error`. Needs atheris.

    python -m tests.fuzz.files -max_total_time=60

An input's first byte picks the extension, and whether even small blocks take the quick parser.
"""

import resource
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sparsec"]):
    from sparsec.diagnostics import Error
    from sparsec.runtime.files import read, text
    from tests.runtime.files.samples import sample_files

ADDRESS_SPACE = 4 << 30


def main():
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus")
        corpus.mkdir()
        samples = sample_files(Path(folder))
        for at, sample in enumerate(samples):
            for quick in (0, 1):
                (corpus / f"{at}-{quick}").write_bytes(bytes([2 * at + quick]) + sample.read_bytes())

        def read_one(data):
            if data:
                at, quick = divmod(data[0], 2)
                text.QUICK_FROM_CHARACTERS = 0 if quick else sys.maxsize
                path = samples[at % len(samples)]
                path.write_bytes(data[1:])
                with suppress(Error):
                    read(path)

        atheris.Setup([*sys.argv, str(corpus)], read_one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
