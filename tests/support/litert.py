"""Writes TFLite files with LiteRT's own schema classes, and runs them in LiteRT."""

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter
from ai_edge_litert import schema_py_generated as schema

from eightfold.quant.formats.tflite.operators import WEIGHTED
from eightfold.runtime import FloatExecutor

_ENUMS = {
    "padding": schema.Padding,
    "activation": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
    "output_type": schema.TensorType,
    "out_type": schema.TensorType,
}
_ATTRIBUTES = {"activation": "fusedActivationFunction", "squeeze_dim": "squeezeDims"}
_OPTION_TABLES = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D"], "Pool2D"),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"], "Reducer"),
    "L2_NORMALIZATION": "L2Norm",
}


def _options(kind, values):
    wanted = _OPTION_TABLES.get(kind, kind).replace("_", "").lower() + "options"
    name = next((name for name in vars(schema.BuiltinOptions) if name.lower() == wanted), None)
    if name is None:
        return 0, None
    options = getattr(schema, f"{name}T")()
    for key, value in values.items():
        first, *rest = key.split("_")
        attribute = _ATTRIBUTES.get(key, first + "".join(map(str.title, rest)))
        if hasattr(options, attribute):
            value = getattr(_ENUMS[key], value) if key in _ENUMS else value
            setattr(options, attribute, list(value) if hasattr(value, "__len__") else value)
    return getattr(schema.BuiltinOptions, name), options


class Net:
    """A TFLite model under construction. Tensors are their numbers; arrays become constants."""

    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = schema.ModelT(
            version=3, subgraphs=[self.graph], operatorCodes=[], buffers=[schema.BufferT()]
        )

    def tensor(self, shape=(), dtype="float32", data=None, grid=None, name=None):
        """`grid` is (scales, zero points, axis). A size of -1 is free."""
        tensor = schema.TensorT(
            shape=[abs(size) for size in shape],
            shapeSignature=list(shape) if -1 in shape else None,
            type=getattr(schema.TensorType, np.dtype(dtype).name.upper()),
            name=f"t{len(self.graph.tensors)}" if name is None else name,
        )
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=np.frombuffer(data.tobytes(), np.uint8)))
        if grid is not None:
            scale, zero_point = np.broadcast_arrays(np.ravel(grid[0]), np.ravel(grid[1]))
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale.tolist(), zeroPoint=zero_point.tolist(), quantizedDimension=grid[2]
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, data, grid=None):
        if not isinstance(data, np.ndarray):
            data = np.asarray(data, "f4" if np.asarray(data).dtype.kind == "f" else "i4")
        return self.tensor(data.shape, data.dtype, data, grid)

    def input(self, shape, dtype="float32", **more):
        self.graph.inputs.append(self.tensor(shape, dtype, **more))
        return self.graph.inputs[-1]

    def op(self, kind, *inputs, out=None, custom=None, **options):
        """Returns `out`, by default one float tensor whose shape is left to inference."""
        out = self.tensor() if out is None else out
        code = getattr(schema.BuiltinOperator, kind if custom is None else "CUSTOM")
        version = 2 if kind == "BROADCAST_TO" else 1  # the first that LiteRT registers
        self.model.operatorCodes.append(
            schema.OperatorCodeT(min(code, 127), None if custom is None else kind, version, code)
        )
        operator = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=[item if isinstance(item, int) else self.constant(item) for item in inputs],
            outputs=np.ravel(out).tolist(),
            customOptions=None if custom is None else list(custom),
        )
        operator.builtinOptionsType, operator.builtinOptions = _options(kind, options)
        self.graph.operators.append(operator)
        return out

    def save(self, path, *outputs):
        self.graph.outputs = list(outputs)
        return save(self.model, path)


def save(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def unpack(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def run_litert(path, inputs, kernels="BUILTIN_REF"):
    """The outputs in order, for `inputs` in order."""
    resolver = getattr(interpreter.OpResolverType, kernels)
    runner = interpreter.Interpreter(str(path), experimental_op_resolver_type=resolver)
    for details, array in zip(runner.get_input_details(), inputs, strict=True):
        runner.resize_tensor_input(details["index"], array.shape)
    runner.allocate_tensors()
    for details, array in zip(runner.get_input_details(), inputs, strict=True):
        runner.set_tensor(details["index"], array)
    runner.invoke()
    return [runner.get_tensor(details["index"]) for details in runner.get_output_details()]


def full_range_inputs(model, free=2):
    """Seeded inputs whose integers span their type. Every free size, the batch too, is `free`."""
    random, inputs = np.random.default_rng(0), {}
    for value in model.graph.inputs:
        shape = [size if isinstance(size, int) else free for size in value.shape]
        dtype = value.dtype.numpy()
        if dtype.kind == "f":
            inputs[value.name] = random.normal(size=shape).astype(dtype)
        else:
            limits = np.iinfo(dtype)
            inputs[value.name] = random.integers(limits.min, limits.max, shape, dtype)
    return inputs


def assert_agrees(model, path, inputs=None, steps=1, kernels="BUILTIN_REF"):
    """`model` gives what LiteRT gives for the file: to float rounding, or within `steps`."""
    inputs = full_range_inputs(model) if inputs is None else inputs
    expected = run_litert(path, list(inputs.values()), kernels)
    for ours, theirs in zip(FloatExecutor(model).run(inputs).values(), expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = steps if ours.itemsize == 1 and ours.dtype != bool else 0
        if ours.dtype.kind == "f":
            tolerance = 1e-4 * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours.astype("f8"), theirs.astype("f8"), rtol=0, atol=tolerance)


def xnnpack_share(path):
    """How many layers XNNPACK takes, and of how many. Only a private method shows it."""
    loaded = interpreter.Interpreter(str(path))
    loaded.allocate_tensors()
    operators = loaded._get_ops_details()
    layers = [op for op in operators if op["op_name"] in WEIGHTED]
    # A delegate's node reads the weights of every layer that it took.
    taken = {at for op in operators if op["op_name"] == "DELEGATE" for at in op["inputs"]}
    return sum(op["inputs"][1] in taken for op in layers), len(layers)
