"""A pytest plugin that writes each `QdqBuilder.check` as a program for the replay tester.

Usage: python -m pytest -p support.recording --record FOLDER TESTS   (with tests/ on PYTHONPATH)
"""

import itertools
from pathlib import Path

import pytest

from support.qdq import QdqBuilder
from support.replay import dump

numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--record", type=Path, help="the folder for the programs")


@pytest.fixture(autouse=True, scope="module")
def record_checks(request):
    folder, check = request.config.getoption("record"), QdqBuilder.check

    def record_and_check(self, *outputs, float_ops=()):
        if not float_ops:
            path = folder / f"{request.path.stem}-{next(numbers)}.e8"
            dump(self.model(*outputs), self.feeds, path)
        return check(self, *outputs, float_ops=float_ops)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(QdqBuilder, "check", record_and_check)
        yield
