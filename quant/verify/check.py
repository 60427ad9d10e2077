"""Runs each file that `quantize` wrote on its own runtime, before it is put in place."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from ...calib.budget import first_few
from ...datasets import Sample
from ...runtime import ModelError
from ...runtime.graph.foreign import foreign_nodes
from ...runtime.graph.nodes import name_of
from ..formats import output_files
from ..inputs.boundary import real_outputs
from ..output.drafts import scratch_folder
from ..output.saving import contents_for, pin_shapes, stored_target, target_for
from ..report.runtimes import RuntimeResult
from ..report.scores import output_tallies
from ..report.sides import Arrays, FloatSide, Int8Side
from ..report.timing import Latency, measure_latency
from ..report.words import counted, printable
from ..scheme.profiles import PROFILES
from .child import Crash, Failure, Unavailable, call
from .faults import fault_in
from .targets import OUR_KERNELS, Runtime, runtime_for
from .trial import Trial, TrialResult, run_trial

_FIRST_SAMPLES, _SAMPLES_TO_CONFIRM = 4, 16  # the others are run only if there seems to be a fault
_PATIENCE_SECONDS, _TURNS = 3, 5


@dataclass(frozen=True)
class Checker:
    """`simplified` is the float model in the form that every format's writer takes."""

    floats: FloatSide
    simplified: ir.Model
    samples: Sequence[Sample]
    is_timed: bool = True

    def check(
        self,
        path: Path,
        draft: Path,
        int8: Int8Side,
        latency: Latency | None = None,
        without: Mapping[str, Path] | None = None,
    ) -> RuntimeResult:
        """`int8` was read from `draft`, and took `latency` if that is known. `without` has, by
        the name of a step, a file that lacks it, to be timed as well.

        Raises ModelError if the runtime refuses the file, or gets it wrong.
        """
        target = stored_target(int8.whole, path)
        if target == OUR_KERNELS:
            return self._on_our_kernels(path, int8, latency)
        runtime = runtime_for(target)
        result = RuntimeResult(str(path), target, runtime.name, runtime.stands_in_for)
        try:
            if runtime.package:
                runtime.package.require()
            with _plainly_named(draft) as draft:
                return self._on_runtime(result, runtime, draft, int8, without or {})
        except Unavailable as error:
            return replace(result, not_checked=str(error))
        except Failure as error:
            if foreign := foreign_nodes(int8.whole):
                reason = f"it needs the operator {foreign[0].op_type} from your application"
                return replace(result, not_checked=reason)
            what = str(error).replace(str(draft), str(path)).strip().rstrip(".")
            raise ModelError(
                f"{path} was not written, since {runtime.name} {printable(what)}.\n"
                f"{_next_step(path)}"
            ) from error

    def for_later(self) -> "Checker":
        """One that holds little memory, and times nothing."""
        floats = FloatSide(self.floats.model, self.floats.threads)
        return Checker(floats, self.simplified, self.samples[:_SAMPLES_TO_CONFIRM], is_timed=False)

    def _few(self, most: int) -> Sequence[Sample]:
        """Fewer if their outputs are large, since three sets of those are held."""
        outputs = list(self.floats.run(self.samples[0]).values())
        return first_few(self.samples, most, lambda _: outputs)

    def _on_our_kernels(self, path: Path, int8: Int8Side, latency: Latency | None) -> RuntimeResult:
        samples = self._few(_FIRST_SAMPLES)
        latency = latency or measure_latency(self.floats, int8, samples[0].inputs)
        sqnr_db = self._sqnr(list(map(self.floats.run, samples)), list(map(int8.run, samples)))
        result = RuntimeResult(str(path), OUR_KERNELS, "eightfold's kernels", samples=len(samples))
        times = {"float_ms": latency.float_ms, "int8_ms": latency.int8_ms}
        return replace(result, sqnr_db=sqnr_db, kernels_sqnr_db=sqnr_db, **times)

    def _on_runtime(
        self,
        result: RuntimeResult,
        runtime: Runtime,
        draft: Path,
        int8: Int8Side,
        without: Mapping[str, Path],
    ) -> RuntimeResult:
        first = self._few(_FIRST_SAMPLES)
        feeds = [_in_order(int8, int8.feed(sample.inputs)) for sample in first]
        trial = Trial(runtime.load, draft, feeds, self.floats.threads, patience=_PATIENCE_SECONDS)
        self.floats.make_room(first[0])
        outcome = self._timed(trial, runtime, int8, list(without.values()))
        times = zip(without, outcome.variant_milliseconds, strict=False)
        result = replace(
            result,
            runtime=outcome.runtime,
            float_ms=outcome.rival_milliseconds,
            int8_ms=outcome.milliseconds,
            without_step_ms={step: time for step, time in times if time},
        )
        result, fault = self._judged(result, int8, outcome)
        if fault and result.samples < len(self.samples):
            samples = self._few(_SAMPLES_TO_CONFIRM)
            feeds = [_in_order(int8, int8.feed(sample.inputs)) for sample in samples]
            outcome = call(run_trial, replace(trial, feeds=feeds, patience=20 * _PATIENCE_SECONDS))
            result, fault = self._judged(result, int8, outcome)
        if fault:
            figures = result.sqnr_db, result.kernels_sqnr_db
            ratios = "" if None in figures else " (SQNR {:.1f} dB against {:.1f})".format(*figures)
            raise Failure(f"gets it wrong on {counted(result.samples, 'sample')}: {fault}{ratios}")
        return result

    def _timed(
        self, trial: Trial, runtime: Runtime, int8: Int8Side, variants: Sequence[Path]
    ) -> TrialResult:
        if runtime.stands_in_for or not self.is_timed:
            return call(run_trial, trial)
        trial = replace(trial, turns=_TURNS)
        if not runtime.is_for_devices:
            with self._float_file(trial.path.suffix) as path, contextlib.suppress(Crash):
                feed = _in_order(int8, int8.laid_out(self.samples[0].inputs))
                return call(
                    run_trial, replace(trial, rival=path and (path, feed), variants=variants)
                )
        return call(run_trial, trial)  # also after a crash, which may have been the float model's

    @contextlib.contextmanager
    def _float_file(self, suffix: str) -> Iterator[Path | None]:
        """None if the format cannot hold the float model."""
        with scratch_folder() as folder:
            path = folder / f"float{suffix}"
            # For ONNX, the model as its user would otherwise run it.
            model = self.floats.model if suffix.lower() == ".onnx" else self.simplified
            try:
                if PROFILES[target_for(path, None)].fixed_shapes:
                    inputs = self.samples[0].inputs
                    model = pin_shapes(model, {name: inputs[name].shape for name in inputs})
                for name, pieces in contents_for(model, path).items():
                    with name.open("wb") as file:
                        file.writelines(pieces)
            except (ModelError, OSError):
                path = None
            yield path

    def _judged(
        self, result: RuntimeResult, int8: Int8Side, outcome: TrialResult
    ) -> tuple[RuntimeResult, str | None]:
        samples, values = self.samples[: len(outcome.outputs)], int8.whole.graph.outputs
        if (count := len(outcome.outputs[0])) != len(values):
            raise Failure(f"gives {counted(count, 'output')} for it, not {len(values)}")
        wanted, ours = list(map(self.floats.run, samples)), list(map(int8.run, samples))
        named = (dict(zip(map(name_of, values), got, strict=True)) for got in outcome.outputs)
        theirs = [
            _shaped_like(int8.lined_up(real_outputs(int8.whole, got)), like)
            for got, like in zip(named, ours, strict=True)
        ]
        faults = (
            f"'{name}' {fault}"
            for name, value in int8.lined_up_values().items()
            if name in theirs[0]
            if (fault := fault_in(value, _column(name, wanted, ours, theirs)))
        )
        sqnr_db, on_ours = self._sqnr(wanted, theirs), self._sqnr(wanted, ours)
        result = replace(result, samples=len(samples), sqnr_db=sqnr_db, kernels_sqnr_db=on_ours)
        return result, next(faults, None)

    def _sqnr(self, wanted: Sequence[Arrays], got: Sequence[Arrays]) -> float | None:
        """That of the worst output."""
        tallies = [t for t in output_tallies(self.floats.model, None) if t.name in got[0]]
        for tally in tallies:
            for pair in _column(tally.name, wanted, got):
                if np.isfinite(pair[1]).all():
                    tally.add(*pair)
        ratios = (tally.result().sqnr_db for tally in tallies)
        return min((ratio for ratio in ratios if ratio is not None), default=None)


@contextlib.contextmanager
def _plainly_named(draft: Path) -> Iterator[Path]:
    """Runtimes take only names that are UTF-8. A .c file must keep its own, for its header."""
    if draft.name.isascii() or draft.suffix.lower() == ".c":
        yield draft
        return
    with scratch_folder() as folder:
        for file in output_files(draft):
            shutil.copyfile(file, folder / f"int8{file.suffix}")
        yield folder / f"int8{draft.suffix}"


def _column(name: str, *sides: Sequence[Arrays]) -> list[Any]:
    return [tuple(arrays[name] for arrays in row) for row in zip(*sides, strict=True)]


def _in_order(int8: Int8Side, feed: Arrays) -> Arrays:
    return {
        name: np.asarray(feed[name], order="C") for name in map(name_of, int8.model.graph.inputs)
    }


def _shaped_like(got: Arrays, like: Mapping[str, np.ndarray]) -> Arrays:
    """Runtimes differ in whether a single number has an axis."""
    return {
        name: array.reshape(like[name].shape) if array.size == like[name].size == 1 else array
        for name, array in got.items()
    }


def _next_step(path: Path) -> str:
    return (
        "Any earlier files are as they were. Try --keep-float for the layer at fault, another "
        "--target, or a newer release of the runtime. To get the file unchecked, call quantize in "
        f"Python with no output, and then save_model(result.model, '{path.name}')."
    )
