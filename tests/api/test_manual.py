"""The example that opens docs/python.md."""

import re
import runpy
from pathlib import Path


def test_the_example_runs(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")
    script = tmp_path / "example.py"
    script.write_text(re.search(r"```python\n(.*?)```", manual, re.DOTALL).group(1))
    assert runpy.run_path(str(script))["y"].tolist() == [2, 7]
