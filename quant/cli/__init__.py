"""The `eightfold` and `quantize` commands.

Each command is a module with `add_arguments` and `main`. It imports what is heavy inside `main`,
so that `--help` answers at once.
"""

import argparse
import atexit
import contextlib
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from types import ModuleType

from ..output.interrupts import heeding_stops, stop_if_asked
from . import bench, convert, evaluate, inspect, quantize, run, sdk, verify

_COMMANDS = {
    "quantize": quantize,
    "eval": evaluate,
    "run": run,
    "bench": bench,
    "inspect": inspect,
    "convert": convert,
    "verify": verify,
    "sdk": sdk,
}
_BAD_INPUT = 2
_SIGNALLED = 128  # plus the signal's number, as a shell reports it
_SIGPIPE = 13


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="eightfold",
        description="Post-training INT8 quantization for CNNs and transformers.",
        allow_abbrev=False,
    )
    _add_version(parser)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        _register(commands.add_parser(name, help=module.__doc__, allow_abbrev=False), module)
    return _execute(parser, argv)


def quantize_main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="quantize", allow_abbrev=False)
    _add_version(parser)
    _register(parser, quantize)
    return _execute(parser, argv)


def _add_version(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", action="version", version=f"eightfold {version('eightfold')}")


def _register(parser: argparse.ArgumentParser, module: ModuleType) -> None:
    parser.description = module.__doc__
    parser.set_defaults(command=module.main)
    module.add_arguments(parser)


def _execute(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # unlike ours, they name no file
    with heeding_stops() as received, _tuned_interpreter():
        try:
            return _guarded(parser, argv, received)
        except BrokenPipeError:
            return _SIGNALLED + _SIGPIPE
        except BaseException as error:
            # A library may have turned the interrupt into an error of its own.
            if not (received or isinstance(error, KeyboardInterrupt)):
                raise
            with contextlib.suppress(OSError):
                print(f"{parser.prog}: interrupted", file=sys.stderr)
            return _SIGNALLED + (received or [signal.SIGINT])[0]
        finally:
            _drop_unwritable_output()


@contextlib.contextmanager
def _tuned_interpreter() -> Iterator[None]:
    """Graphs are many long-lived objects, which the collector would keep scanning. And a thread
    that returns from a short numpy call would wait 5 ms for the interpreter's lock."""
    thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.set_threshold(20_000)
    sys.setswitchinterval(0.0002)
    atexit.register(gc.freeze)  # a last collection would take up to half a second
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)


def _guarded(parser: argparse.ArgumentParser, argv: Sequence[str] | None, stops: list[int]) -> int:
    args = parser.parse_args(argv)

    from ...calib import CalibrationError
    from ...datasets import DataError
    from ...runtime import ModelError

    stop_if_asked()
    try:
        status = args.command(args)
        print(end="", flush=True)
        return status
    except (CalibrationError, DataError, ModelError, OSError, MemoryError) as error:
        if stops or isinstance(error, BrokenPipeError):
            raise
        print(f"{parser.prog}: error: {_message(error, args)}", file=sys.stderr)
        return _BAD_INPUT
    except RuntimeError as error:
        if stops or str(error) != "can't start new thread":  # which has no type of its own
            raise
        problem = "out of memory, or at the limit on threads. Try fewer --threads."
        print(f"{parser.prog}: error: {problem}", file=sys.stderr)
        return _BAD_INPUT


def _message(error: Exception, args: argparse.Namespace) -> str:
    if isinstance(error, MemoryError):
        remedies = ["a smaller input size"]  # --input-shape cannot shrink one that is fixed
        if getattr(args, "threads", 1) > 1:
            remedies.append("fewer --threads")
        if getattr(args, "effort", "fast") != "fast":
            remedies.append("--effort fast")
        return f"out of memory. Try {', '.join(remedies)}, or a machine with more."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def _drop_unwritable_output() -> None:
    """Python flushes both streams again as it exits, and would complain there."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
