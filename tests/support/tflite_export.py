"""Writes a model as TFLite, and runs the file in LiteRT in the model's own layouts."""

import json

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from eightfold.quant import load_model
from eightfold.runtime import Session

from .litert import run_litert, unpack

KINDS = {code: kind for kind, code in vars(schema.BuiltinOperator).items() if kind.isupper()}
KERNELS = ("BUILTIN_REF", "AUTO")  # the second is XNNPACK


def operator_kinds(path):
    model = unpack(path)
    codes = [KINDS[code.builtinCode] for code in model.operatorCodes]
    return [codes[operator.opcodeIndex] for operator in model.subgraphs[0].operators]


def float_tensors(path):
    tensors = unpack(path).subgraphs[0].tensors
    return [t.name.decode() for t in tensors if t.type == schema.TensorType.FLOAT32]


def run_as_source(path, inputs, kernels=None):
    """Takes and gives NCHW where the source did. With no `kernels`, runs on ours."""
    model = load_model(path)
    moved = json.loads(model.metadata_props.get("eightfold.channels_last", "[]"))
    feed = {name: np.moveaxis(x, 1, 3) if name in moved else x for name, x in inputs.items()}
    if kernels is None:
        outputs = Session(model).run(feed).values()
    else:
        outputs = run_litert(path, list(feed.values()), kernels)
    pairs = zip(model.graph.outputs, outputs, strict=True)
    return [np.moveaxis(y, 3, 1) if value.name in moved else y for value, y in pairs]
