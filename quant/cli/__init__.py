"""The `eightfold` and `quantize` commands.

Each command is a module with `add_arguments` and `main`. It imports what is heavy inside `main`,
so that `--help` answers at once.
"""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from . import bench, convert, evaluate, inspect, quantize, run, verify

_COMMANDS = {
    "quantize": quantize,
    "eval": evaluate,
    "run": run,
    "bench": bench,
    "inspect": inspect,
    "convert": convert,
    "verify": verify,
}
_BAD_INPUT = 2
_SIGNALLED = 128  # plus the signal's number, as a shell reports it
_SIGPIPE = 13


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="eightfold",
        description="Post-training INT8 quantization for CNNs, with its own integer kernels.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        about = module.__doc__
        _register(commands.add_parser(name, help=about, allow_abbrev=False), module)
    return _execute(parser, argv)


def quantize_main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="quantize", allow_abbrev=False)
    _register(parser, quantize)
    return _execute(parser, argv)


def _register(parser: argparse.ArgumentParser, module: ModuleType) -> None:
    parser.description = module.__doc__
    parser.set_defaults(command=module.main)
    module.add_arguments(parser)


def _execute(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = parser.parse_args(argv)
    # Exiting by exception, unlike the default, removes temporary files.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNALLED + number))
    try:
        return _guarded(parser.prog, args)
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return _SIGNALLED + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, previous)


def _guarded(program: str, args: argparse.Namespace) -> int:
    from ...calib import CalibrationError
    from ...datasets import DataError
    from ...runtime import ModelError

    try:
        status = args.command(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # Python flushes stdout again as it exits, and would complain there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNALLED + _SIGPIPE
    except (CalibrationError, DataError, ModelError) as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        message = "out of memory. Use a smaller --input-shape or model."
    print(f"{program}: error: {message}", file=sys.stderr)
    return _BAD_INPUT
