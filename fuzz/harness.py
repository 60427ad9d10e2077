"""Runs fuzz targets under atheris, with a memory cap and a time limit for each input.

A run does not stop at a fault. It keeps the smallest input for each place that raised, and starts
a new worker after a crash or a hang.
"""

import argparse
import contextlib
import faulthandler
import gc
import io
import multiprocessing
import os
import random
import re
import resource
import shutil
import signal
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Iterable, Mapping
from ctypes import c_long
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType

import atheris

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "build" / "fuzz"
MEMORY_CAP = 4 * 2**30  # of address space
SECONDS_PER_INPUT = 10  # of CPU time, so that a busy machine finds no false hangs
MAX_INPUT_BYTES = 2**17

sys.path.append(str(ROOT / "tests"))  # for `support`
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")


@dataclass(frozen=True)
class Target:
    """`run` gets the input as a file called `file_name`, in a folder that it may write to.

    It may raise ModelError or DataError, with `file_name` in the message unless `names_file` is
    off. `mutate` changes an input with knowledge of its format, or returns None if it cannot.
    """

    file_name: str
    seeds: Callable[[], Iterable[bytes]]
    run: Callable[[Path], object]
    mutate: Callable[[bytes, random.Random], bytes | None] | None = None
    names_file: bool = True


def main(targets: Mapping[str, Target]) -> int:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("target", choices=targets)
    parser.add_argument("inputs", nargs="*", type=Path, help="run only these, such as findings")
    parser.add_argument("--minutes", type=float, default=10, help="(default: %(default)s)")
    args = parser.parse_args()
    target, folder = targets[args.target], WORK / args.target
    for name in "corpus", "findings":
        (folder / name).mkdir(parents=True, exist_ok=True)
    faults = _replay(target, folder, args.inputs) if args.inputs else _fuzz(target, folder, args)
    return 1 if faults else 0


def _instrument() -> None:
    """Function by function, since atheris's import hook skips an editable install's modules."""
    for item in gc.get_objects():
        if isinstance(item, FunctionType) and (item.__module__ or "").startswith("eightfold"):
            atheris.instrument_func(item)


def _fuzz(target: Target, folder: Path, args: argparse.Namespace) -> int:
    if not any((folder / "corpus").iterdir()):
        for number, seed in enumerate(target.seeds()):
            (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    _instrument()
    started, executions = time.time(), multiprocessing.RawValue(c_long)
    while (seconds := int(started + 60 * args.minutes - time.time())) > 0:
        if status := _in_worker(_search, target, folder, seconds, executions):
            _keep_fatal_input(folder, status)
    found = [p for p in folder.glob("findings/*.txt") if p.stat().st_mtime >= started]
    print(
        f"{args.target}: {(time.time() - started) / 60:.1f} minutes, {executions.value:,} "
        f"executions, {len(found)} findings",
        *sorted(found),
        sep="\n  ",
    )
    return len(found)


def _replay(target: Target, folder: Path, inputs: Iterable[Path]) -> int:
    def check(data: bytes) -> None:
        if fault := _fault(target, folder / "replay", data):
            sys.exit("".join(traceback.format_exception(fault)))

    statuses = {path: _in_worker(check, path.read_bytes()) for path in inputs}
    for path in filter(statuses.get, statuses):
        print(f"{path} fails with status {statuses[path]}")
    return sum(map(bool, statuses.values()))


def _in_worker(function: Callable[..., None], *arguments: object) -> int:
    def capped() -> None:
        if "asan" not in os.environ.get("LD_PRELOAD", ""):  # which reserves terabytes
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        faulthandler.enable()
        faulthandler.register(signal.SIGPROF, chain=True)
        function(*arguments)

    worker = multiprocessing.get_context("fork").Process(target=capped)
    worker.start()
    worker.join()
    return worker.exitcode or 0


def _search(target: Target, folder: Path, seconds: int, executions: c_long) -> None:
    def test(data: bytes) -> None:
        executions.value += 1
        (folder / "current").write_bytes(data)
        if fault := _fault(target, folder / "scratch", data):
            frames = traceback.extract_tb(fault.__traceback__)
            last = [f for f in frames if Path(f.filename).resolve().is_relative_to(ROOT)][-1]
            name = f"{type(fault).__name__}-{Path(last.filename).stem}-{last.lineno}"
            _keep(folder, name, data, "".join(traceback.format_exception(fault)))

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        changed = target.mutate(data, rng) if target.mutate and rng.random() < 0.85 else None
        return (atheris.Mutate(data, max_size) if changed is None else changed)[:max_size]

    os.fsync = lambda _: None  # waiting for the disk would take most of the time
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    options = [f"-max_total_time={seconds}", f"-max_len={MAX_INPUT_BYTES}", "-len_control=0"]
    options += [
        "-mutate_depth=2",
        "-timeout=3600",
        "-rss_limit_mb=0",
        f"-artifact_prefix={folder}/",
    ]
    options += [f"-handle_{name}=0" for name in ("segv", "bus", "abrt", "ill", "fpe")]
    atheris.Setup([sys.argv[0], *options, str(folder / "corpus")], test, custom_mutator=mutate)
    atheris.Fuzz()


def _fault(target: Target, scratch: Path, data: bytes) -> BaseException | None:
    from eightfold.datasets import DataError
    from eightfold.runtime import ModelError

    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    (scratch / target.file_name).write_bytes(data)
    signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_INPUT)  # its signal ends the process
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            target.run(scratch / target.file_name)
    except (ModelError, DataError) as error:
        return error if target.names_file and target.file_name not in str(error) else None
    except Exception as error:
        return error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return None


def _keep_fatal_input(folder: Path, status: int) -> None:
    log, data = (folder / "log").read_text(errors="replace"), (folder / "current").read_bytes()
    place = re.search(rf'File "{re.escape(str(ROOT))}.*?(\w+)\.py", line (\d+)', log)
    where = "-".join(place.groups()) if place else f"{zlib.crc32(data):08x}"
    _keep(folder, f"{'hang' if status == -signal.SIGPROF else 'crash'}-{where}", data, log[-8000:])
    for path in (folder / "corpus").iterdir():  # or the next worker would end on it too
        if path.stat().st_size == len(data) and path.read_bytes() == data:
            path.unlink()


def _keep(folder: Path, name: str, data: bytes, account: str) -> None:
    path = folder / "findings" / f"{name}.input"
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        path.with_suffix(".txt").write_text(account, errors="backslashreplace")
    path.with_suffix(".txt").touch()
