import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import onnx_ir as ir
import pytest

from eightfold.calib import CalibrationError
from eightfold.calib.workers import Portable, in_order


def test_results_keep_their_order_when_a_later_item_finishes_first():
    second_done = threading.Event()

    def square(number):
        if number == 0:
            assert second_done.wait(30)
        second_done.set()
        return number**2

    with ThreadPoolExecutor(2) as pool:
        assert list(in_order(pool, square, range(9), 6)) == [n**2 for n in range(9)]


def test_an_endless_stream_is_read_only_a_little_ahead():
    numbers = itertools.count()
    with ThreadPoolExecutor(3) as pool:
        assert list(itertools.islice(in_order(pool, str, numbers, 6), 2)) == ["0", "1"]
    assert next(numbers) <= 8


def test_an_error_arrives_as_itself():
    def refuse(number):
        raise CalibrationError(f"sample {number}")

    with ThreadPoolExecutor(2) as pool, pytest.raises(CalibrationError, match="sample 0"):
        list(in_order(pool, refuse, range(9), 6))


def test_a_portable_model_pickles():
    model = ir.load("examples/digits.onnx")
    assert ir.to_proto(pickle.loads(pickle.dumps(Portable(model))).model) == ir.to_proto(model)
