"""The lists of operators in docs/formats.md. Run this file to bring the page up to date."""

import textwrap
from pathlib import Path

from eightfold.quant.formats import openvino
from eightfold.quant.formats.importers import ngraph_operators
from eightfold.quant.formats.onnx import graph as onnx_graph
from eightfold.quant.formats.openvino.operators import OPAQUE
from eightfold.quant.formats.tflite import operators as tflite
from eightfold.quant.formats.tflite import writer as tflite_writer

PAGE = Path(__file__).parents[2] / "docs" / "formats.md"
HEADING = "\n## Operators\n\n"  # the page's last


def updated_page():
    expanded = {}
    for domain, name in onnx_graph.EXPANDED:
        expanded.setdefault(f"`{domain}`" if domain else "withdrawn or integer", []).append(name)
    lists = {
        **{f"ONNX, spelled out on reading: {key}": names for key, names in expanded.items()},
        "OpenVINO IR, read": [*openvino.READERS, "Const", "Parameter", "Result"],
        "OpenVINO IR, carried along": OPAQUE,
        "OpenVINO IR, written from ONNX's": openvino.WRITERS,
        "TFLite and recipes, read": [*tflite.OPERATORS, *tflite.CUSTOM_OPERATORS],
        "TFLite, written from ONNX's": [
            *tflite_writer.WRITERS,
            "DequantizeLinear",
            "QuantizeLinear",
        ],
        "nGraph JSON, read": ngraph_operators.OPERATORS,
    }
    sections = [
        f"### {title}\n\n{textwrap.fill(', '.join(sorted(names)), 130)}\n"
        for title, names in lists.items()
    ]
    prose, _ = PAGE.read_text("utf-8").split(HEADING)
    return prose + HEADING + "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(updated_page(), "utf-8")
