import math

import pytest

from eightfold.quant.repair.ranking import Edit, names_in
from eightfold.quant.repair.search import search_repairs


def ranked(count):
    return [frozenset([Edit("float", f"layer{index}")]) for index in range(count)]


def floats(edits):
    return names_in(edits, "float")


def left_of(errors):
    return lambda edits: sum(errors[name] for name in errors.keys() - floats(edits))


@pytest.mark.parametrize("culprits", [[0], [1], [5], [37], [0, 1, 2], [2, 6]])
def test_only_the_repairs_that_matter_are_made(culprits):
    drop = left_of({f"layer{index}": 5 for index in culprits})
    found = search_repairs(ranked(50), 1, drop, drop)
    assert floats(found.edits) == {f"layer{index}" for index in culprits}
    assert (found.met, found.looks) == (True, 1)


def test_a_model_within_the_budget_is_left_alone():
    found = search_repairs(ranked(50), 1, lambda _: 1, lambda _: 0.5)
    assert (floats(found.edits), found.met, found.trials) == (set(), True, 1)


def test_a_repair_that_unseen_samples_refuse_is_extended():
    found = search_repairs(ranked(50), 1, left_of({"layer0": 5}), left_of({"layer1": 5}))
    assert (floats(found.edits), found.met, found.looks) == ({"layer0", "layer1"}, True, 2)


def test_unseen_samples_that_always_refuse_are_asked_only_a_few_times():
    found = search_repairs(ranked(2000), 1, lambda _: 0, lambda _: 3)
    assert (floats(found.edits), found.met, found.unseen_drop, found.looks) == (set(), False, 3, 3)


@pytest.mark.parametrize("count", [0, 1, 2, 50, 2000])
def test_a_budget_out_of_reach_keeps_the_best_model_after_few_trials(count):
    def drop(edits):
        return 2 + left_of({"layer0": 5})(edits)

    found = search_repairs(ranked(count), 1, drop, drop)
    assert (found.met, floats(found.edits)) == (False, {"layer0"} if count else set())
    assert found.trials <= 3 + math.log2(count or 1)
