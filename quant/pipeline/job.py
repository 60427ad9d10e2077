"""One run of `quantize`, once its arguments are open: quantize, write, score, repair, check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import onnx_ir as ir

from ..formats import output_files
from ..inputs.models import OpenModel, load_model
from ..inputs.preprocessing import Choice
from ..output.destinations import Staging, staging
from ..output.saving import describe, profile_for
from ..repair.budget import meet_budget
from ..repair.goal import blind_spots, drop_of
from ..report import Calibration, ModelFile, Report, Scoring
from ..report.assembly import Compared, assemble
from ..report.causes import check_calibration_set
from ..report.comparison import Comparison
from ..report.record import Budget
from ..report.runtimes import RuntimeResult
from ..report.scorer import Pool, Scorer, class_names
from ..report.sides import Int8Side
from ..report.timing import Latency
from ..scheme.calibration import Settings
from ..scheme.profiles import Profile
from ..scheme.quantizer import Quantized, Quantizer
from ..verify.check import Checker
from .exporting import Export
from .pools import Pools
from .stats_file import StatsFile


@dataclass(frozen=True)
class _Written:
    model: ir.Model
    read_back: Int8Side  # from its first file
    files: list[ModelFile]
    warnings: list[str]
    drafts: dict[Path, Path]  # by destination


@dataclass(frozen=True)
class Job:
    source: OpenModel
    choice: Choice | None
    pools: Pools
    settings: Settings
    export: Export
    outputs: Sequence[Path]
    scorer: Scorer
    saved: StatsFile | None

    def run(self, stage: Staging, max_drop: float | None, explain: bool) -> tuple[ir.Model, Report]:
        """Leaves the model's files in `stage`."""
        pools = self.pools
        count = pools.calibration.count
        quantizer = Quantizer(self.source.model, pools.to_calibrate(), count, self.settings)
        quantized, simplified, budget, notes = quantizer.best, quantizer.simplified, None, []
        self.scorer.objective = quantized.objective
        if max_drop is None:
            quantizer = None  # its statistics are most of the memory in use
        choices = list(pools.to_score(quantized.held_back))
        with self.scorer.working_ahead(choices[0][1]):
            written = self._write(quantized, self.outputs, stage)
        on, pool, comparison = self._score(written, choices)
        if quantizer is not None and max_drop is not None:
            drop = drop_of(comparison)
            if pools.evaluation and drop.points <= max_drop:
                samples, points = comparison.samples, drop.points
                budget = Budget(max_drop, drop.measure, points, True, (), samples, points)
            else:
                quantized, budget, notes = meet_budget(
                    quantizer, max_drop, self.scorer, pools.to_repair(pool), self._try
                )
            if budget.float_nodes or budget.wide_tensors:
                written = self._write(quantized, self.outputs, stage)
                comparison = self.scorer.compare(written.read_back, pool)
            notes += blind_spots(comparison, max_drop)
        report = self._report(quantized, written, simplified, (on, comparison), explain)
        runtimes = self._check(written, simplified, comparison, report.latency)
        report = replace(report, remedies=self._remedies(max_drop), runtimes=runtimes)
        scored = pools.evaluation or pools.offered
        warnings = [*report.warnings, *quantized.warnings, *written.warnings, *notes]
        warnings += self.source.warnings
        warnings += self.saved.warnings if self.saved else ()
        warnings += self.scorer.cluster.warnings if self.scorer.cluster else ()
        warnings += [*scored.warnings, *pools.offered.warnings]  # last, as there may be thousands
        return written.model, replace(report, budget=budget, warnings=list(dict.fromkeys(warnings)))

    def _write(self, quantized: Quantized, outputs: Sequence[Path], stage: Staging) -> _Written:
        model, warnings = self.export.finished(quantized.model)
        forms = {path: self.export.for_file(model, path) for path in outputs}
        drafts = {path: stage.save(form, path) for path, form in forms.items()}
        files = [
            ModelFile.on_disk(path, output_files(draft), describe(forms[path], path))
            for path, draft in drafts.items()
        ]
        read_back = load_model(drafts[outputs[0]]) if drafts else model
        side = Int8Side(self.scorer.floats, read_back)
        return _Written(model, side, files or [ModelFile.in_memory(model)], warnings, drafts)

    def _try(self, quantized: Quantized) -> Int8Side:
        with staging() as scratch:
            return self._write(quantized, self.outputs, scratch).read_back

    def _score(
        self, written: _Written, choices: Sequence[tuple[str, Pool]]
    ) -> tuple[str, Pool, Comparison]:
        """Scores on --eval, or on the samples beyond the limit unless more were held back."""
        *better, last = choices
        for on, pool in better:
            comparison = self.scorer.compare(written.read_back, pool)
            if on == "eval" or comparison.samples >= max(last[1].count or 0, 1):
                return on, pool, comparison
        return *last, self.scorer.compare(written.read_back, last[1])

    def _check(
        self, written: _Written, simplified: ir.Model, comparison: Comparison, latency: Latency
    ) -> list[RuntimeResult]:
        """Runs each draft on its own runtime, and raises if that refuses it or gets it wrong."""
        floats, results = self.scorer.floats, []
        samples = [*comparison.probes.samples, *self.pools.probes.samples]
        checker = Checker(floats, simplified, samples)
        for path, draft in written.drafts.items():
            if results:
                results.append(checker.check(path, draft, Int8Side(floats, load_model(draft))))
            else:
                results.append(checker.check(path, draft, written.read_back, latency))
        return results

    def _report(
        self,
        quantized: Quantized,
        written: _Written,
        simplified: ir.Model,
        scores: tuple[str, Comparison],
        explain: bool,
    ) -> Report:
        (on, comparison), pools = scores, self.pools
        offered, calibration, fitted = pools.offered, pools.calibration, pools.probes.samples
        scored = pools.evaluation or offered
        reused = 0 if on == "held back" else comparison.also_calibrated_on
        subject = Compared(
            self.scorer.floats,
            written.read_back,
            self.source.file,
            written.files,
            quantized.float_ops,
            self.choice if offered.holds_images or scored.holds_images else None,
            class_names(self.scorer.feeder, scored),
            simplified,
            quantized.dead_channels,
        )
        report = assemble(
            subject,
            Scoring(on, scored.name, comparison.samples, scored.label_rule, reused),
            comparison,
            fed=(fitted, self.choice if offered.holds_images else None),
            calibration_checks=check_calibration_set(fitted, calibration.loaded),
            explain=explain,
        )
        held_back = sum(len(sample.members) or 1 for sample in quantized.held_back)
        effort, from_file = self.settings.effort, bool(self.saved and self.saved.exists)
        used = Calibration(offered.name, calibration.loaded, held_back, effort, from_file)
        return replace(report, calibration=used, steps=quantized.steps)

    def _remedies(self, max_drop: float | None) -> list[str]:
        """The flags that could lessen a loss, of those that this run's formats allow."""
        profile = reduce(Profile.joined, map(profile_for, self.outputs), self.settings.profile)
        applies = {
            "--activations 16": self.settings.activations != "16" and not profile.only_8_bits,
            "--max-drop 1": max_drop is None or max_drop > 1,
            "--keep-float": not profile.one_integer_part,
        }
        return [flag for flag in applies if applies[flag]]
