"""Meets --max-drop. Each candidate is written in the output's format, read back and scored."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

from tqdm import tqdm

from ...datasets import DataError
from ...runtime import ModelError
from ...runtime.graph.nodes import name_of
from ..report.comparison import Comparison
from ..report.layers import attribute_error
from ..report.record import Budget
from ..report.scorer import Pool, Scorer
from ..report.sides import Int8Side
from ..scheme.quantizer import Quantized, Quantizer
from ..scheme.widening import widenable
from .goal import drop_of
from .ranking import Edit, Repair, names_in, rank_repairs
from .search import search_repairs

REASON = "returned to float to meet the budget"


def meet_budget(
    quantizer: Quantizer,
    max_drop: float,
    scorer: Scorer,
    pools: tuple[Pool, Pool],
    as_written: Callable[[Quantized], Int8Side],
) -> tuple[Quantized, Budget, list[str]]:
    """The model to write, how it fared, and warnings. `pools` are to search on and to confirm."""
    best, parts = quantizer.best, quantizer.parts
    warnings: list[str] = []
    hidden = None if scorer.progress else True  # None shows the bar on a terminal only
    bar = tqdm(desc="repairing", unit="model", leave=False, disable=hidden)

    @functools.lru_cache(2)
    def build(edits: Repair) -> tuple[Quantized, Int8Side]:
        bar.update()
        floats, wide = names_in(edits, "float"), names_in(edits, "wide")
        quantized = quantizer.repaired(floats, wide) if edits else best
        return quantized, as_written(quantized)

    def compare(edits: Repair, pool: Pool) -> Comparison:
        comparison = scorer.compare(build(edits)[1], pool)
        if not comparison.samples:
            raise DataError(
                "too few of the images can be read for --max-drop to both search and confirm. "
                "Remove the damaged ones, or pass more."
            )
        return comparison

    first = compare(frozenset(), pools[0])
    measures = {frozenset[Edit](): drop_of(first)}
    counts = [first.samples, 0]

    def can_write(edits: Repair) -> bool:
        try:
            build(edits)
        except ModelError as error:  # the format cannot hold a float node, or the opset of 16 bits
            warnings.append(f"a repair was passed over: {error}")
            return False
        return True

    def on_searched(edits: Repair) -> float:
        if not can_write(edits):
            return math.inf
        return drop_of(compare(edits, pools[0]) if edits else first).points

    def on_unseen(edits: Repair) -> float:
        comparison = compare(edits, pools[1])
        measures[edits], counts[1] = drop_of(comparison), comparison.samples
        return measures[edits].points

    with bar:
        int8, threads = build(frozenset())[1].model, scorer.floats.threads
        task = best.objective.task if best.objective.is_sure else None  # a guess keeps its doubt
        probes = first.probes.samples
        costs = attribute_error(quantizer.simplified, int8, probes, threads, task=task).costs
        narrow = widenable(parts) - set(best.wide) if quantizer.may_widen else set()
        ranked = rank_repairs(parts, costs, narrow)
        widening = next((repair for repair in ranked if names_in(repair, "wide")), None)
        if widening and not can_write(widening):  # it would spoil every longer run of repairs
            ranked = rank_repairs(parts, costs)
        found = search_repairs(ranked, max_drop, on_searched, on_unseen)
        quantized = build(found.edits)[0]
    floats = names_in(found.edits, "float")
    float_ops = [
        replace(op, reason=REASON) if op.name in floats else op for op in quantized.float_ops
    ]
    budget = Budget(
        max_drop=max_drop,
        measure=measures[found.edits].measure,
        drop=max(found.searched_drop, found.unseen_drop),
        met=found.met,
        float_nodes=[name for name in map(name_of, parts.integer) if name in floats],
        wide_tensors=[name for name in quantized.wide if name not in best.wide],
        searched_samples=counts[0],
        searched_drop=found.searched_drop,
        unseen_samples=counts[1],
        unseen_drop=found.unseen_drop,
        trials=found.trials,
        confirmations=found.looks,
    )
    return replace(quantized, float_ops=float_ops), budget, warnings[:1]
