import itertools
import pickle
import threading

import onnx_ir as ir
import pytest

from eightfold.calib import CalibrationError
from eightfold.calib.connect import open_workers
from eightfold.calib.workers import Portable


def test_results_keep_their_order_when_a_later_item_finishes_first():
    second_done = threading.Event()

    def square(number):
        if number == 0:
            assert second_done.wait(30)
        second_done.set()
        return number**2

    with open_workers(None, 2) as workers:
        assert list(workers.map(lambda: square, range(9))) == [n**2 for n in range(9)]


def test_an_endless_stream_is_read_only_a_little_ahead():
    numbers = itertools.count()
    with open_workers(None, 3) as workers:
        assert list(itertools.islice(workers.map(lambda: str, numbers), 2)) == ["0", "1"]
    assert next(numbers) <= 8


def test_an_error_arrives_as_itself():
    def refuse(number):
        raise CalibrationError(f"sample {number}")

    with open_workers(None, 2) as workers, pytest.raises(CalibrationError, match="sample 0"):
        list(workers.map(lambda: refuse, range(9)))


def test_a_portable_model_pickles():
    model = ir.load("examples/digits.onnx")
    assert ir.to_proto(pickle.loads(pickle.dumps(Portable(model))).model) == ir.to_proto(model)
