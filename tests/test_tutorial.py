"""The tutorial, followed from top to bottom. What it shows under a command must be part of that command's output."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

from sparsec.cli.main import main
from tests.support import SAMPLES


def test_every_step_works(tmp_path, monkeypatch, capsys):
    text = (SAMPLES.parent / "docs" / "tutorial.md").read_text(encoding="utf-8")
    shutil.copytree(SAMPLES, tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(spec|console|python)\n(.*?)```", text, re.DOTALL)
    assert {language for language, _ in blocks} == {"spec", "console", "python"}
    for language, block in blocks:
        if language == "spec":
            Path(re.search(r"kernel (\w+)", block)[1] + ".spec").write_text(block)
        elif language == "python":
            Path("example.py").write_text(block)
            runpy.run_path("example.py")
        for session in block.split("$ sparsec ")[1:] if language == "console" else ():
            command, *shown = session.splitlines()
            status, printed = main(shlex.split(command)), "".join(capsys.readouterr())
            assert status == 0, printed
            assert all(line in printed for line in shown), printed
