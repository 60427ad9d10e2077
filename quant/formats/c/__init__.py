"""Self-contained C99, as NAME.c and NAME.h. See docs/c.md."""

from pathlib import Path

import onnx_ir as ir

from ..common.files import Contents
from ..common.metadata import PREPROCESSING_KEY
from .arena import plan_arena
from .attachment import attachment, read
from .ends import dequantize_ends
from .source import render
from .translate import translate

__all__ = ["describe", "header_files", "is_foreign_header", "read", "write"]

_SIGNATURE = b"written by eightfold"


def write(model: ir.Model, path: Path) -> Contents:
    model = _prepared(model)
    preprocessing = model.metadata_props.get(PREPROCESSING_KEY)
    source, header = render(translate(model), path.stem, preprocessing)
    return {
        path: [source.encode(), *attachment(model, path)],
        path.with_suffix(".h"): [header.encode()],
    }


def header_files(path: Path) -> list[Path]:
    return [header] if (header := path.with_suffix(".h")).exists() else []


def is_foreign_header(path: Path) -> bool:
    return path.suffix == ".h" and _SIGNATURE not in path.read_bytes()


def describe(model: ir.Model) -> list[str]:
    listing = translate(_prepared(model))
    return [
        f"flash {listing.constant_bytes:,} bytes and the code, RAM {plan_arena(listing).bytes:,} "
        f"bytes, {listing.macs:,} MACs"
    ]


def _prepared(model: ir.Model) -> ir.Model:
    """A copy that takes and gives what `net_run` does."""
    model = model.clone()
    dequantize_ends(model.graph)
    return model
