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
from .goal import drop_of
from .ranking import Repair, rank_repairs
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
    warnings: list[str] = []
    hidden = None if scorer.progress else True  # None shows the bar on a terminal only
    bar = tqdm(desc="repairing", unit="model", leave=False, disable=hidden)

    @functools.lru_cache(2)
    def build(nodes: Repair) -> tuple[Quantized, Int8Side]:
        bar.update()
        quantized = quantizer.repaired(nodes) if nodes else quantizer.best
        return quantized, as_written(quantized)

    def compare(nodes: Repair, pool: Pool) -> Comparison:
        comparison = scorer.compare(build(nodes)[1], pool)
        if not comparison.samples:
            raise DataError(
                "too few of the images can be read for --max-drop to both search and confirm. "
                "Remove the damaged ones, or pass more."
            )
        return comparison

    first = compare(frozenset(), pools[0])
    measures = {frozenset[str](): drop_of(first)}
    counts = [first.samples, 0]

    def on_searched(nodes: Repair) -> float:
        try:
            build(nodes)
        except ModelError as error:  # the format cannot hold one of these nodes in float
            warnings.append(f"a repair was passed over: {error}")
            return math.inf
        return drop_of(compare(nodes, pools[0]) if nodes else first).points

    def on_unseen(nodes: Repair) -> float:
        comparison = compare(nodes, pools[1])
        measures[nodes], counts[1] = drop_of(comparison), comparison.samples
        return measures[nodes].points

    with bar:
        int8, threads = build(frozenset())[1].model, scorer.floats.threads
        costs = attribute_error(quantizer.simplified, int8, first.probes.samples, threads).costs
        ranked = rank_repairs(quantizer.parts, costs, quantizer.settings.profile.one_integer_part)
        found = search_repairs(ranked, max_drop, on_searched, on_unseen)
        quantized = build(found.nodes)[0]
    float_ops = [
        replace(op, reason=REASON) if op.name in found.nodes else op for op in quantized.float_ops
    ]
    budget = Budget(
        max_drop=max_drop,
        measure=measures[found.nodes].measure,
        drop=max(found.searched_drop, found.unseen_drop),
        met=found.met,
        float_nodes=[name for name in map(name_of, quantizer.parts.integer) if name in found.nodes],
        searched_samples=counts[0],
        searched_drop=found.searched_drop,
        unseen_samples=counts[1],
        unseen_drop=found.unseen_drop,
        trials=found.trials,
        confirmations=found.looks,
    )
    return replace(quantized, float_ops=float_ops), budget, warnings[:1]
