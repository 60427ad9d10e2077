"""Has the user's own PyTorch export what they hand us. If it is not imported, nothing here runs."""

import contextlib
import copy
import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from ...datasets import DataError
from ...datasets.array_files import is_array_name, open_lazily
from ...datasets.array_sets import array_files
from ...datasets.arrays import LABEL_KEYS, as_array, split_entry, unlisted
from ...datasets.folders import find_images
from ...datasets.inputs import show_shape
from ...datasets.sources import Source
from ...runtime import ModelError
from ..formats import read_model
from ..output.drafts import scratch_folder
from .boundary import InputShapes
from .configs import config_metadata
from .preprocessing import IMAGENET_SIZE

_TRACED_BATCH = 2  # torch.export takes a size of 1 for a fixed one
_TORCHSCRIPT_OPSET = 17
_IN_TRAINING = (
    "the program was exported in training mode, so its BatchNorm or dropout is not that of "
    "inference. Call eval() on the module before torch.export, or pass the module itself."
)


@dataclass(frozen=True)
class Exported:
    """`data` replaces what was given, as its first entry may have been read."""

    model: ir.Model
    data: Source
    warnings: list[str]


def is_from_pytorch(model: object) -> bool:
    if (torch := sys.modules.get("torch")) is None:
        return False
    return isinstance(model, (torch.nn.Module, torch.export.ExportedProgram)) or _is_onnx(model)


def export(model: Any, data: Source, shapes: InputShapes | None) -> Exported:
    """A module is traced on the start of `data`, and with `shapes` if there are any."""
    torch = sys.modules["torch"]
    with scratch_folder() as folder:
        path, notes, metadata = folder / "model.onnx", [], {}
        if _is_onnx(model):
            model.save(path)
        elif isinstance(model, torch.export.ExportedProgram):
            with _exporting("the program"):
                _export_program(model, path)
            notes = [_IN_TRAINING] if any(map(_is_training, model.graph.nodes)) else []
        else:
            module = _copy_for_inference(model)
            example, data, notes = _example(module, data, shapes)
            if shapes or not _export_with_open_batch(module, example, path):
                fixed = example if shapes else {name: x[:1] for name, x in example.items()}
                _export_module(module, fixed, path, is_batch_open=False)
            metadata = config_metadata(_config(module))
        exported = read_model(path, None)
    exported.metadata_props.update(metadata)
    return Exported(exported, data, notes)


def _is_onnx(model: object) -> bool:
    return isinstance(model, getattr(sys.modules.get("torch.onnx"), "ONNXProgram", ()))


def _export_program(program: Any, path: Path) -> None:
    torch, signature = sys.modules["torch"], program.graph_signature
    leaves = [torch.empty(0) if isinstance(y, str) else y for y in signature.user_outputs]
    names = _output_names(program.call_spec.out_spec.unflatten(leaves), signature.user_inputs)
    program = copy.deepcopy(program)
    _save(torch.onnx.export(program, (), dynamo=True, output_names=names, verbose=False), path)


def _save(program: Any, path: Path) -> None:
    NameFixPass()(program.model)  # an output may have been given the name of an inner value
    program.save(path)


def _output_names(result: Any, taken: Collection[str]) -> list[str] | None:
    """The keys of a dict or a named tuple. The exporter would call each after its last operator,
    but a metric goes by these, and they tell boxes, logits and embeddings."""
    result = result._asdict() if hasattr(result, "_asdict") else result
    if not isinstance(result, Mapping):
        return None
    found = list(_leaves("", result))
    names = [name for name, _ in found]
    is_plain = all(sys.modules["torch"].is_tensor(leaf) for _, leaf in found)
    return names if is_plain and len(set(names) - set(taken)) == len(names) else None


def _leaves(name: str, result: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(result, Mapping | tuple | list):
        for key, part in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from _leaves(f"{name}.{key}" if name else str(key), part)
    elif result is not None:
        yield name, result


def _is_training(node: Any) -> bool:
    parameters = getattr(getattr(node.target, "_schema", None), "arguments", ())
    given = dict(zip((p.name for p in parameters), node.args, strict=False))
    return given.get("training") is True or (given.get("train") is True and given.get("p") != 0)


def _copy_for_inference(module: Any) -> Any:
    """A copy, since `eval` may do more than set a flag, and tracing runs the user's code."""
    torch = sys.modules["torch"]
    wrappers = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    while isinstance(module, wrappers) or hasattr(module, "_orig_mod"):  # or torch.compile's
        module = module.module if isinstance(module, wrappers) else module._orig_mod
    # What pruning or a training step has left on a module cannot be copied with its history.
    held = (value for part in module.modules() for value in vars(part).values())
    copies = {id(x): x.detach().clone() for x in held if torch.is_tensor(x) and not x.is_leaf}
    with _exporting("the module"):
        module = copy.deepcopy(module, copies)
        module.cpu().float().eval()
    return module


def _config(module: Any) -> dict[str, Any]:
    """What timm and transformers keep on a module, as it would be in a `config.json`."""
    names = getattr(getattr(module, "config", None), "id2label", None)
    return {"pretrained_cfg": getattr(module, "pretrained_cfg", None), "id2label": names}


def _parameters(module: Any) -> tuple[list[str], list[str]]:
    """The names of all that `forward` takes, and of what it needs: one at least."""
    if isinstance(module, sys.modules["torch"].jit.ScriptModule):
        given = {a.name: a.has_default_value() for a in module.forward.schema.arguments[1:]}
    else:
        found = inspect.signature(module.forward).parameters.values()
        named = (p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        given = {p.name: p.default is not p.empty for p in named}
    names = list(given) or ["input"]
    return names, [name for name, is_optional in given.items() if not is_optional] or names[:1]


def _example(
    module: Any, data: Source, shapes: InputShapes | None
) -> tuple[dict[str, np.ndarray], Source, list[str]]:
    """A batch by parameter name, the data with nothing lost, and warnings."""
    names, needed = _parameters(module)
    first, is_single, rest = _first_entry(data, needed)
    notes = []
    if isinstance(first, Mapping):
        # Given labels that it does not need, a module gives its loss.
        keys = (key for key in names if key in first and (key in needed or key not in LABEL_KEYS))
        example = {key: _start(first[key]) for key in keys if first[key] is not None}
    else:
        example = {} if first is None else {needed[0]: _start(first)}
    if example:  # beside a batch of images, a vector holds a number for each
        is_single = is_single or _is_one_sample(max(example.values(), key=np.ndim), module)
    example = {key: _batch(x, is_single or not x.ndim) for key, x in example.items()}
    named = {} if shapes is None else shapes if isinstance(shapes, Mapping) else {"": shapes}
    for key, shape in named.items():
        start = example.get(key or needed[0], np.zeros(1, np.float32))
        example[key or needed[0]] = np.resize(start, tuple(shape))
    if first is None and not example:
        shape, notes = _image_shape(module)
        example = {needed[0]: np.zeros((_TRACED_BATCH, *shape), np.float32)}
    if not set(needed) <= example.keys() <= set(names):
        given = dict.fromkeys([*(first if isinstance(first, Mapping) else ()), *example])
        raise DataError(
            f"the module takes {', '.join(needed)}, and the data or input_shape gives "
            f"{', '.join(map(str, given))}. Pass dicts, keyed by the names in forward."
        )
    return example, rest, notes


def _first_entry(data: Source, names: list[str]) -> tuple[Any, bool, Source]:
    """Its data (None for images), whether that is known to be one sample, and all entries."""
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        files = array_files(path) if path.is_dir() and not find_images(path, []) else [path]
        holds_arrays = files and is_array_name(files[0].name) and files[0].is_file()
        return open_lazily(files[0]) if holds_arrays else None, False, data
    if isinstance(data, Mapping) or hasattr(data, "__array__"):
        return data, False, data
    entries = iter(data)
    if (first := next(entries, None)) is None:
        raise DataError("the iterable holds no samples. Pass at least one.")
    start, labels = split_entry(unlisted(first, len(names) == 1)[0], names)
    kinds = sys.modules["torch"].utils.data  # an IterableDataset may give batches
    is_indexed = isinstance(data, kinds.Dataset) and not isinstance(data, kinds.IterableDataset)
    has_one_label = any(isinstance(y, int) or getattr(y, "ndim", None) == 0 for y in labels)
    return start, is_indexed or has_one_label, chain([first], entries)


def _start(data: Any) -> np.ndarray:
    """An array in memory, or enough of one on disk to tell a stack from one sample."""
    if hasattr(data, "rows"):
        return data.rows(0, (min(data.shape[0], 4), *data.shape[1:]) if data.shape else ())
    if not hasattr(data, "__array__"):
        raise DataError(
            f"the data starts with a {type(data).__name__}, which is not a tensor. Pass batches "
            "of tensors, as a DataLoader gives after ToTensor, or dicts of them by the names in "
            "forward."
        )
    return as_array(data)


def _is_one_sample(array: np.ndarray, module: Any) -> bool:
    return array.ndim < 2 or (array.ndim == 3 and len(array) == _channels(module))


def _batch(array: np.ndarray, is_one_sample: bool) -> np.ndarray:
    row = array[None] if is_one_sample else array[:1]
    return row.repeat(_TRACED_BATCH, 0).astype(np.float32 if row.dtype.kind == "f" else row.dtype)


def _channels(module: Any) -> int | None:
    """Of its first 2-D convolution."""
    kind = sys.modules["torch"].nn.Conv2d
    return next((part.in_channels for part in module.modules() if isinstance(part, kind)), None)


def _image_shape(module: Any) -> tuple[tuple[int, ...], list[str]]:
    channels = 1 if _channels(module) == 1 else 3
    side = getattr(getattr(module, "config", None), "image_size", None)
    if stated := (getattr(module, "pretrained_cfg", None) or {}).get("input_size"):
        return (channels, *stated[1:]), []
    if isinstance(side, int):
        return (channels, side, side), []
    shape = (channels, IMAGENET_SIZE, IMAGENET_SIZE)
    return shape, [f"the module is assumed to take {show_shape(shape)}. Set it with input_shape."]


def _export_with_open_batch(module: Any, example: dict[str, np.ndarray], path: Path) -> bool:
    """Some modules are written for one sample at a time."""
    try:
        _export_module(module, example, path, is_batch_open=True)
    except ModelError:
        return False
    return True


def _export_module(
    module: Any, example: dict[str, np.ndarray], path: Path, is_batch_open: bool
) -> None:
    torch, (names, _) = sys.modules["torch"], _parameters(module)
    tensors = {name: torch.from_numpy(example[name]) for name in names if name in example}
    # By position as far as can be, as a `forward` of *args has no names.
    by_position = tensors.keys() - _keyword_only(module)
    count = next((at for at, name in enumerate(names) if name not in by_position), len(names))
    args, kwargs = tuple(tensors.values())[:count], dict(list(tensors.items())[count:])
    if importlib.util.find_spec("onnxscript") and not isinstance(module, torch.jit.ScriptModule):
        batch = {0: "batch"}
        has_names = set(tensors) <= set(inspect.signature(module.forward).parameters)
        sizes = dict.fromkeys(tensors, batch) if has_names else ((batch,),)
        sizes = sizes if is_batch_open else None
        options: dict[str, Any] = {"dynamo": True, "dynamic_shapes": sizes}
    else:
        axes = {name: {0: "batch"} for name in tensors} if is_batch_open else None
        options = {"dynamo": False, "dynamic_axes": axes, "opset_version": _TORCHSCRIPT_OPSET}
    fed = ", ".join(f"{name} of {show_shape(tuple(x.shape))}" for name, x in tensors.items())
    with _exporting(f"the module for {fed} (which input_shape sets)"), torch.no_grad():
        options["input_names"] = list(tensors)
        options["output_names"] = _output_names(module(*args, **kwargs), tensors)
        if options["dynamo"]:
            _save(torch.onnx.export(module, args, kwargs=kwargs, verbose=False, **options), path)
        else:
            torch.onnx.export(module, args, path, kwargs=kwargs, verbose=False, **options)


def _keyword_only(module: Any) -> set[str]:
    if isinstance(module, sys.modules["torch"].jit.ScriptModule):
        return set()
    found = inspect.signature(module.forward).parameters.values()
    return {p.name for p in found if p.kind is p.KEYWORD_ONLY}


@contextlib.contextmanager
def _exporting(what: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.simplefilter("ignore", FutureWarning)
            warnings.filterwarnings("ignore", "# The axis name")  # of one batch in several inputs
            yield
    except Exception as error:  # the user's own code runs, and may raise anything
        cause = error.__cause__ or error
        lines = str(cause).strip().splitlines()
        step = "Export it with torch.onnx.export, and pass the result."
        raise ModelError(
            f"PyTorch could not export {what}: {lines[0] if lines else type(cause).__name__}\n"
            + (step if importlib.util.find_spec("onnxscript") else "Run `pip install onnxscript`.")
        ) from error
