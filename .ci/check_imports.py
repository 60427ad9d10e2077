"""Fails if a folder imports one that it may not, or the product imports a peer."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

MAY_IMPORT = {
    "datasets": (),
    "runtime": (),
    "calib": ("datasets", "runtime"),
    "quant": ("datasets", "runtime", "calib"),
}
PEERS = ("onnxruntime.quantization", "nncf", "openvino", "ai_edge_litert", "tflite_runtime")
PEERS += ("tensorflow", "torch", "torchvision")


def imports(path: Path, package: tuple[str, ...]) -> Iterator[tuple[int, str, bool]]:
    """Each imported name in full, with its line and whether it was spelled relatively."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            for alias in node.names:
                name = ".".join(filter(None, (*base, node.module, alias.name)))
                yield node.lineno, name, bool(node.level)


def faults(root: Path) -> Iterator[str]:
    for folder, allowed in MAY_IMPORT.items():
        for path in sorted((root / folder).rglob("*.py")):
            place = path.relative_to(root)
            for line, name, relative in imports(path, place.parts[:-1]):
                top = name.partition(".")[0]
                if relative and top not in (folder, *allowed):
                    yield f"{place}:{line}: {folder}/ may not import {name}"
                if not relative and top in ("eightfold", *MAY_IMPORT):
                    yield f"{place}:{line}: import {name} relatively"
                if not relative and any(f"{name}.".startswith(f"{peer}.") for peer in PEERS):
                    yield f"{place}:{line}: {name} is a peer, for tests and benchmarks only"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path.cwd())) or None)
