"""Seeded searches: damaged files end in an error, and the two parsers agree."""

import itertools
import random
from contextlib import suppress

import numpy as np
import pytest

from sparsec.diagnostics import Error
from sparsec.runtime.files import load, text
from sparsec.runtime.files.contents import FileFault
from sparsec.runtime.files.numbers import Column, Numbers, parse_carefully
from sparsec.runtime.files.quick import parse_quickly
from sparsec.tensor import Tensor
from tests.runtime.files.samples import sample_files

PIECES = [
    b"",
    b"0",
    b"1",
    b"9",
    b"-",
    b"+",
    b".",
    b"e",
    b"D",
    b" ",
    b"\n",
    b"%",
    b",",
    b"\0",
    b"\xff",
    b"nan",
    b"9" * 19,
]


def damaged(contents, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(contents))
        piece = chance.choice([*PIECES, chance.randbytes(1)])
        contents = contents[:at] + piece + contents[at + chance.choice([0, len(piece), 1]) :]
    return contents


def outcome(path):
    try:
        data = load(path)
    except Error as error:
        return str(error)
    if not isinstance(data, Tensor):
        return data.shape, data.dtype, data.tobytes()
    assert ((data.coords >= 0) & (data.shape > data.coords.T).T).all()
    return data.shape, data.dtype, data.coords.tolist(), str((data.values + 0).tolist())


@pytest.mark.filterwarnings("ignore::sparsec.diagnostics.SparsecWarning")
def test_damage_gives_contents_or_an_error_and_the_same_from_both_parsers(tmp_path, monkeypatch):
    chance = random.Random(0)
    for path in sample_files(tmp_path):
        sound = path.read_bytes()
        for _ in range(100):
            path.write_bytes(damaged(sound, chance))
            careful = outcome(path)
            with monkeypatch.context() as patch:
                patch.setattr(text, "QUICK_FROM_CHARACTERS", 0)
                assert outcome(path) == careful, path.read_bytes()


def test_the_quick_parser_rounds_as_python_does():
    chance = random.Random(1)
    tokens = [
        "1e-" + "9" * 30,
        "0e" + "9" * 30,
        "0." + "3" * 2000,
        "-0",
        "-0.0e5",
        "-1e-400",
        "2.4703282292062328e-324",
        "9007199254740993",
        "1.7976931348623157e308",
    ]
    for _ in range(3000):
        digits = str(chance.getrandbits(chance.randint(1, 120)))
        point = chance.randint(0, len(digits))
        exponent = chance.choice(["", f"e{chance.randint(-360, 260)}", f"E+{chance.randint(0, 99):03}"])
        tokens.append(f"{chance.choice(['', '-', '+'])}{digits[:point]}.{digits[point:]}{exponent}")
    [parsed] = parse_quickly("\n".join(tokens).encode(), [Column("value", Numbers.REAL)])
    assert parsed.tobytes() == np.array([float(token) for token in tokens]).tobytes()
    columns = [Column("row", low=1), Column("column", low=1), Column("value", Numbers.REAL)]
    entries = "".join(f" +1\t 02  {token} \n\n" for token in tokens)
    rows, _, values = parse_quickly(entries.encode(), columns)
    assert (set(rows), values.tobytes()) == ({1}, parsed.tobytes())


def test_both_parsers_take_just_the_tokens_that_python_takes():
    columns = [Column("value", Numbers.REAL)]
    short = ["".join(token) for length in range(1, 6) for token in itertools.product("1+-.e", repeat=length)]
    for token in [*short, "-1.e-1", "1e-1.1", "1.1e1e1", "-inf", "Infinity", "2inf", "inf2", "1e+inf", "in", "infnan"]:
        expected = careful = None
        with suppress(ValueError):
            expected = [float(token)]
        with suppress(FileFault):
            careful = parse_carefully([(1, [token])], columns)[0].tolist()
        quick = parse_quickly(token.encode(), columns)
        assert careful == (quick and quick[0].tolist()) == expected, token
