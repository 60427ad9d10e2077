"""One run of `quantize`, once its arguments are open: quantize, write, score, repair, check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from ..formats import output_files
from ..inputs.models import OpenModel, load_model
from ..inputs.preprocessing import Choice
from ..output.destinations import Staging, staging
from ..output.saving import describe, target_for
from ..repair.budget import meet_budget
from ..repair.goal import blind_spots, drop_of
from ..report import Calibration, ModelFile, Report, Scoring
from ..report.assembly import Compared, assemble
from ..report.causes import check_calibration_set
from ..report.comparison import Comparison
from ..report.record import Budget
from ..report.runtimes import PRICED_TARGETS, RuntimeResult
from ..report.scorer import Pool, Scorer, class_names
from ..report.sides import Int8Side
from ..report.timing import Latency
from ..scheme.calibration import Settings
from ..scheme.quantizer import Quantized, Quantizer
from ..verify.check import Checker
from .exporting import Export
from .pools import Pools
from .stats_file import StatsFile


@dataclass(frozen=True)
class _Written:
    quantized: Quantized
    model: ir.Model
    read_back: Int8Side  # from its first file
    files: list[ModelFile]
    warnings: list[str]
    drafts: dict[Path, Path]  # by destination
    budget: Budget | None = None
    notes: list[str] = field(default_factory=list)  # on the budget


@dataclass(frozen=True)
class Job:
    source: OpenModel
    choice: Choice | None
    pools: Pools
    settings: Settings
    exports: Sequence[Export]  # the report is of the first
    outputs: Sequence[Path]
    scorer: Scorer
    saved: StatsFile | None

    def run(
        self, stage: Staging, max_drop: float | None, explain: bool
    ) -> tuple[ir.Model, Report, Checker]:
        """Leaves the model's files in `stage`."""
        pools = self.pools
        count = pools.calibration.count
        quantizer = Quantizer(self.source.model, pools.to_calibrate(), count, self.settings)
        best, simplified = quantizer.best, quantizer.simplified
        self.scorer.objective = best.objective
        choices = list(pools.to_score(best.held_back))
        export, *others = self.exports
        further = [self._also(quantizer, other, stage, choices, max_drop) for other in others]
        plainer = self._plainer(quantizer, export)
        if max_drop is None:
            quantizer = None  # its statistics are most of the memory in use
        with self.scorer.working_ahead(choices[0][1]):
            written = self._write(best, export, stage)
        on, pool, comparison = self._score(written, choices)
        if quantizer is not None and max_drop is not None:
            written = self._within(max_drop, quantizer, export, stage, written, pool, comparison)
            if written.quantized is not best:
                comparison, plainer = self.scorer.compare(written.read_back, pool), {}
            written.notes.extend(blind_spots(comparison, max_drop))
        written = self._together(written, further)
        report = self._report(written, simplified, (on, comparison), explain)
        samples = [*comparison.probes.samples, *pools.probes.samples]
        checker = Checker(self.scorer.floats, simplified, samples)
        runtimes = self._check(checker, written, report.latency, plainer)
        report = replace(report, remedies=self._remedies(max_drop), runtimes=runtimes)
        scored = pools.evaluation or pools.offered
        warnings = [*report.warnings, *written.quantized.warnings, *written.warnings]
        warnings += written.notes
        warnings += self.source.warnings
        warnings += self.saved.warnings if self.saved else ()
        warnings += self.scorer.cluster.warnings if self.scorer.cluster else ()
        warnings += [*scored.warnings, *pools.offered.warnings]  # last, as there may be thousands
        report = replace(report, budget=written.budget, warnings=list(dict.fromkeys(warnings)))
        return written.model, report, checker.for_later()

    def _also(
        self,
        first: Quantizer,
        export: Export,
        stage: Staging,
        choices: Sequence[tuple[str, Pool]],
        max_drop: float | None,
    ) -> _Written:
        """The files of a further target, from a plan of their own."""
        quantizer = first.for_profile(export.profile)
        written = self._write(quantizer.best, export, stage)
        if max_drop is None:
            return written
        _, pool, comparison = self._score(written, choices)
        return self._within(max_drop, quantizer, export, stage, written, pool, comparison)

    def _together(self, first: _Written, others: Sequence[_Written]) -> _Written:
        """With all files, in the order in which they were asked for."""
        if not others:
            return first
        every = [first, *others]
        files = {path: file for w in every for path, file in zip(w.drafts, w.files, strict=True)}
        drafts = {path: draft for w in every for path, draft in w.drafts.items()}
        order = list(dict.fromkeys(self.outputs))
        budget, warnings = first.budget, list(first.warnings)
        for other in others:
            notes = other.notes
            if budget and other.budget and not other.budget.met:
                budget = replace(budget, met=False, drop=max(budget.drop, other.budget.drop))
                notes = [f"it loses more than --max-drop {budget.max_drop:g}", *notes]
            warnings += [*other.warnings, *(f"{next(iter(other.drafts))}: {n}" for n in notes)]
        return replace(
            first,
            budget=budget,
            files=[files[path] for path in order],
            warnings=warnings,
            drafts={path: drafts[path] for path in order},
        )

    def _within(
        self,
        max_drop: float,
        quantizer: Quantizer,
        export: Export,
        stage: Staging,
        written: _Written,
        pool: Pool,
        found: Comparison,
    ) -> _Written:
        """With its budget, and written anew if that took a repair."""
        drop = drop_of(found)
        if self.pools.evaluation and drop.points <= max_drop:
            budget = Budget(
                max_drop, drop.measure, drop.points, True, (), found.samples, drop.points
            )
            return replace(written, budget=budget)
        attempt, pools = partial(self._try, export), self.pools.to_repair(pool)
        quantized, budget, notes = meet_budget(quantizer, max_drop, self.scorer, pools, attempt)
        if budget.float_nodes or budget.wide_tensors:
            written = self._write(quantized, export, stage)
        return replace(written, budget=budget, notes=notes)

    def _write(self, quantized: Quantized, export: Export, stage: Staging) -> _Written:
        model, warnings = export.finished(quantized.model)
        forms = {path: export.for_file(model, path) for path in export.paths}
        drafts = {path: stage.save(form, path) for path, form in forms.items()}
        files = [
            ModelFile.on_disk(path, output_files(draft), describe(forms[path], path))
            for path, draft in drafts.items()
        ]
        first = next(iter(drafts.values()), None)
        side = Int8Side(self.scorer.floats, load_model(first) if first else model, path=first)
        files = files or [ModelFile.in_memory(model)]
        return _Written(quantized, model, side, files, warnings, drafts)

    def _try(self, export: Export, quantized: Quantized) -> Int8Side:
        with staging() as scratch:
            return self._write(quantized, export, scratch).read_back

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

    def _plainer(self, quantizer: Quantizer, export: Export) -> dict[str, ir.Model]:
        """The models by which the first file's costly steps are priced."""
        if not export.paths or target_for(export.paths[0], export.target) not in PRICED_TARGETS:
            return {}
        models = quantizer.without_costly_steps().items()
        return {step: export.for_file(export.finished(m)[0], export.paths[0]) for step, m in models}

    def _check(
        self, checker: Checker, written: _Written, latency: Latency, plainer: Mapping[str, ir.Model]
    ) -> list[RuntimeResult]:
        """Runs each draft on its own runtime, and raises if that refuses it or gets it wrong."""
        results = []
        for path, draft in written.drafts.items():
            if results:
                int8 = Int8Side(checker.floats, load_model(draft), path=draft)
                results.append(checker.check(path, draft, int8))
                continue
            with staging() as scratch:
                plain = path.with_stem("plain")
                without = {step: scratch.save(model, plain) for step, model in plainer.items()}
                results.append(checker.check(path, draft, written.read_back, latency, without))
        return results

    def _report(
        self,
        written: _Written,
        simplified: ir.Model,
        scores: tuple[str, Comparison],
        explain: bool,
    ) -> Report:
        (on, comparison), pools, quantized = scores, self.pools, written.quantized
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
            Scoring(on, scored.name, comparison.samples, comparison.label_rule(scored), reused),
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
        profile = self.settings.profile
        applies = {
            "--activations 16": self.settings.activations != "16" and profile.allows_16_bits,
            "--max-drop 1": max_drop is None or max_drop > 1,
            "--keep-float": not profile.one_integer_part,
        }
        return [flag for flag in applies if applies[flag]]
