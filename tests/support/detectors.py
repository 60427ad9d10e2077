"""Models that give fixed outputs, and the check of a report's JSON."""

import json

import jsonschema
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from support.commands import EXAMPLES

SIDE = 64
CELLS = np.array(
    [(x, y, s) for s in (8, 16, 32) for y in range(SIDE // s) for x in range(SIDE // s)], float
)


def write_fixed(path, outputs, metadata=None, size=(SIDE, SIDE), batch=1):
    """Whatever the image, it gives `outputs`."""
    nodes = [
        helper.make_node("ReduceMax", ["image"], ["highest"], keepdims=0),
        helper.make_node("Sub", ["highest", "highest"], ["zero"]),
    ]
    constants, infos = [], []
    for name, array in outputs.items():
        array = np.asarray(array, np.int64 if np.asarray(array).dtype.kind == "i" else np.float32)
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        constants.append(numpy_helper.from_array(array, f"{name}.values"))
        nodes.append(helper.make_node("Cast", ["zero"], [f"{name}.zero"], to=kind))
        nodes.append(helper.make_node("Add", [f"{name}.values", f"{name}.zero"], [name]))
        infos.append(helper.make_tensor_value_info(name, kind, array.shape))
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, (batch, 3, *size))
    graph = helper.make_graph(nodes, "fixed", [image], infos, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def checked_json(report):
    """Its JSON, which must fit the schema and have no key that the schema lacks."""

    def closed(schema):
        if not isinstance(schema, dict):
            return schema
        inner = {key: closed(value) for key, value in schema.items()}
        return inner | {"additionalProperties": False} if "required" in schema else inner

    schema = json.loads((EXAMPLES.parent / "docs/report.schema.json").read_text())
    jsonschema.validate(written := json.loads(report.to_json()), closed(schema))
    return written
