"""grade.py runs these tests one by one. Pytest alone runs them too, without a limit on the time:

pytest examples/assignments/grading/test_2_ilqr.py --submission=FILE --seed=1
"""

import sys
from pathlib import Path

import course
import pytest
import reading

from grading.judging import Submission


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--submission", type=Path, help="the student's script or notebook")
    parser.addoption("--seed", type=int, default=0, help="from which the problems are drawn")
    parser.addoption("--ours", default="", help="names of functions to replace with ours")


@pytest.fixture
def submission(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Submission:
    options = request.config.option
    if not options.submission:
        pytest.exit("say which file to grade, with --submission=FILE")
    source = reading.Source(options.submission)
    monkeypatch.setattr(course, "GRADING", True)
    monkeypatch.setattr(sys, "path", [*sys.path, str(source.path.parent)])  # for its own helpers
    given = {name: ours for name in options.ours.split() if (ours := reading.ours(name))}
    return Submission(source, given, options.seed)
