"""A second or two of each target. `python -m fuzz` runs them for as long as you like."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz.targets import CASES_IN_CI


@pytest.mark.parametrize(("target", "cases"), [pair for pair in CASES_IN_CI.items() if pair[1]])
def test_damaged_input_gives_our_error_or_right_data(target, cases):
    command = [sys.executable, "-m", "fuzz", target, "--cases", str(cases)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)["outcomes"]
    refused = sum(count for outcome, count in outcomes.items() if "refused" in outcome)
    # Or the changes are too mild, or too rough, to reach into the parser.
    assert 0.05 * cases < refused < 0.98 * cases
