"""Cuts arrays that are already preprocessed into samples, and binds them to inputs by name."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from PIL import Image

from .array_files import StoredArray
from .dataset import Item
from .errors import DataError
from .inputs import InputSpec, batch_size, shape_fits, show_shape

Array = np.ndarray | StoredArray
MAX_SAMPLES = 2_000_000
LABEL_KEYS = ("labels", "label", "target")
_IMAGE_KEYS = ("pixel_values", "images", "image", "img")


def stacked_items(data: Any, name: str, inputs: Sequence[InputSpec]) -> list[Item]:
    """The samples in an array, or in arrays by input name, stacked along the batch axis."""
    arrays = _bound(data, name, inputs)
    joined_later = batch_size(inputs) > 1
    shapes = {s.name: _sample_shape(arrays[s.name].shape, s, name, joined_later) for s in inputs}
    counts = {key: math.prod(arrays[key].shape) // math.prod(shapes[key]) for key in shapes}
    if len(set(counts.values())) > 1:
        if not all(s.shape is None or shape_fits(arrays[s.name].shape, s.shape) for s in inputs):
            found = ", ".join(f"{count} for '{key}'" for key, count in counts.items())
            raise DataError(f"{name} holds unequal numbers of samples: {found}. Make them equal.")
        # The first axes are not one batch axis, as with an image and its boxes.
        shapes, counts = {key: array.shape for key, array in arrays.items()}, {"": 1}

    def load(index: int) -> dict[str, np.ndarray]:
        return {
            spec.name: _typed(_cut(arrays[spec.name], index, shapes[spec.name]), spec, title(index))
            for spec in inputs
        }

    def title(index: int) -> str:
        return f"{name}[{index}]" if count > 1 else name

    count = max(counts.values())
    check_sample_count(count, name)
    return [Item(title(index), partial(load, index)) for index in range(count)]


def check_sample_count(count: int, name: str) -> None:
    if count > MAX_SAMPLES:
        raise DataError(
            f"{name} holds {count:,} samples, over the limit of {MAX_SAMPLES:,}. Pass a part of it."
        )


def streamed_items(
    entries: Iterable[Any], inputs: Sequence[InputSpec], needs_classes: bool
) -> Iterator[Item]:
    """Each entry is a sample or a batch, in a form that `unlisted` or `split_entry` takes.

    Labels that are not class numbers, such as masks or boxes, are ignored unless `needs_classes`.
    """
    takes_images = len(inputs) == 1 and len(inputs[0].shape or ()) == 4
    singles = chain.from_iterable(unlisted(entry, takes_images) for entry in entries)
    for index, entry in enumerate(singles):
        name = f"sample {index}"
        data, targets = split_entry(entry, [spec.name for spec in inputs])
        items = stacked_items(data, name, inputs)
        labels = _class_numbers(targets[0], len(items)) if targets else None
        is_pair = targets and not isinstance(entry, Mapping)
        # An image's like is a mask or a clean image. Any other may be an input, or a sample.
        is_more_data = is_pair and not takes_images and _is_like(targets[0], data)
        if is_pair and labels is None and (needs_classes or is_more_data):
            step = (
                "If the model is no classifier, say what it is with `task`"
                if needs_classes
                else "Pass a dict by input name"
            )
            raise DataError(
                f"{name} is a pair, but its second part is not {len(items)} whole class numbers "
                f"or one-hot rows. {step}, or pass the data alone."
            )
        for row, item in enumerate(items):
            yield item if labels is None else replace(item, label=int(labels[row]))


def unlisted(entry: Any, takes_images: bool) -> Sequence[Any]:
    """The samples of a batch that was not stacked, as a detector's is not: a list of images, of
    (image, target) or of dicts, or (images, targets). Any other entry stands for itself."""
    if not _is_list(entry):
        return [entry]
    first = entry[0]
    if all(isinstance(part, Mapping) and part.keys() == first.keys() for part in entry):
        return entry
    if takes_images and isinstance(entry, list) and _are_images(entry):
        return entry
    if not (takes_images and _is_list(first) and _are_images(first[:1])):
        return [entry]
    if not _are_images(first):
        return entry
    is_batch = all(isinstance(part, Sized) and len(part) == len(first) for part in entry[:2])
    return list(zip(*entry[:2], strict=True)) if is_batch else [entry]


def _are_images(parts: Sequence[Any]) -> bool:
    """With no batch axis, and of one type and one number of channels, which a mask is not."""
    if not all(getattr(part, "ndim", None) == 3 for part in parts):
        return False
    return len({(str(part.dtype), min(part.shape[::2])) for part in parts}) == 1


def _is_list(entry: Any) -> bool:
    return isinstance(entry, tuple | list) and len(entry) > 0


def split_entry(entry: Any, names: Sequence[str]) -> tuple[Any, list[Any]]:
    """The data for the inputs of these `names`, and the labels if there are any.

    An entry is an array, a dict of them that may have labels too, or a tuple that starts with
    either, as in (images, labels, paths). Several inputs may come in their order, as in
    (a, b, labels) or ((a, b), labels).
    """
    if isinstance(entry, Mapping):
        keys = [key for key in LABEL_KEYS if key in entry and key not in names]
        pictures = [key for key in _IMAGE_KEYS if key in entry]
        is_renamed = len(names) == 1 and names[0] not in entry and pictures
        return entry[pictures[0]] if is_renamed else entry, [entry[key] for key in keys[:1]]
    parts = list(entry) if isinstance(entry, tuple | list) else []
    if len(names) > 1 and parts:
        is_nested = _is_list(parts[0])
        arrays, rest = (
            (parts[0], parts[1:]) if is_nested else (parts[: len(names)], parts[len(names) :])
        )
        if len(arrays) == len(names) and all(hasattr(array, "__array__") for array in arrays):
            return dict(zip(names, arrays, strict=True)), rest[:1]
    is_stack = len(parts) > 2 and all(_is_like(part, parts[0]) for part in parts[1:])
    if not parts or not _is_data(parts[0]) or is_stack:
        return entry, []
    return parts[0], parts[1:2]


def as_array(data: Any) -> np.ndarray:
    """PyTorch's tensors convert only from the CPU, without gradients, and in numpy's own types."""
    if hasattr(data, "detach") and hasattr(data, "cpu"):
        data = data.detach().cpu()
        data = data.float() if str(data.dtype) == "torch.bfloat16" else data
    return np.asarray(data, order="C")


def _class_numbers(target: Any, count: int) -> np.ndarray | None:
    try:
        labels = as_array(target)
    except ValueError:  # ragged
        return None
    if labels.dtype.kind not in "biuf":
        return None
    if labels.size == count:
        is_whole = np.isfinite(labels).all() and (labels % 1 == 0).all()
        return labels.ravel() if is_whole else None
    rows = np.atleast_2d(labels)
    is_table = rows.ndim == 2 and len(rows) == count
    is_one_hot = is_table and np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()
    return rows.argmax(axis=1) if is_one_hot else None


def _is_like(target: Any, data: Any) -> bool:
    """A target with the data's shape may be a second sample, which must not be dropped."""
    return getattr(target, "shape", None) == getattr(data, "shape", ())


def _is_data(entry: Any) -> bool:
    return isinstance(entry, Mapping) or hasattr(entry, "__array__")


def _bound(data: Any, name: str, inputs: Sequence[InputSpec]) -> dict[str, Array]:
    wanted = ", ".join(map(str, inputs))
    if not isinstance(data, Mapping):
        if len(inputs) != 1:
            raise DataError(
                f"{name} is one array, and the model takes {wanted}. "
                "Pass an .npz file or dicts, keyed by input name."
            )
        data = {inputs[0].name: data}
    missing = [str(spec) for spec in inputs if spec.name not in data]
    if missing:
        keys = ", ".join(map(repr, islice(data, 20))) or "none"
        raise DataError(
            f"{name} has no array for input {', '.join(missing)}; it has {keys}. "
            "Key each array by its input's name."
        )
    return {spec.name: _numbers(data[spec.name], name) for spec in inputs}


def _numbers(data: Any, name: str) -> Array:
    if isinstance(data, StoredArray):
        return data
    if isinstance(data, Image.Image):  # numpy would take it, and it would go in unnormalised
        raise DataError(f"{name} is a Pillow image. Pass its folder, or preprocessed arrays.")
    try:
        array = as_array(data)
    except ValueError as error:
        raise DataError(f"{name} is not one array ({error}). Stack its parts.") from error
    if array.dtype.kind not in "biuf":
        raise DataError(
            f"{name} is a {type(data).__name__}, not numbers. "
            "Pass NumPy arrays, or in their place one path: of a folder or a list of images."
        )
    return array


def _sample_shape(
    shape: tuple[int, ...], spec: InputSpec, name: str, joined_later: bool
) -> tuple[int, ...]:
    """The shape of one sample of an array."""
    if 0 in shape:
        raise DataError(f"{name} is empty: its shape is {show_shape(shape)}. Pass some samples.")
    if spec.shape is None:
        return (1, *shape[1:])
    if shape and shape_fits(shape[1:], spec.shape):  # whole inputs, stacked along a new axis
        return (1, *shape[2:]) if joined_later else shape[1:]
    if spec.shape:
        rows = 1 if joined_later else spec.shape[0] or 1
        if shape and shape_fits(shape[1:], spec.shape[1:]) and shape[0] % rows == 0:
            return (rows, *shape[1:])
        if rows == 1 and shape_fits(shape, spec.shape[1:]):  # one sample, with no batch axis
            return (1, *shape)
    elif not shape:
        return ()
    may_be_labels = " If these are labels, pass zip(data, labels)." if len(shape) == 1 else ""
    raise DataError(
        f"{name} has the shape {show_shape(shape)}, which does not fit input {spec}. "
        "Stack preprocessed samples along the first axis, in the model's own layout."
        + may_be_labels
    )


def _cut(array: Array, index: int, shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    if isinstance(array, StoredArray):
        return array.rows(index * size, shape)
    return array.reshape(-1)[index * size : (index + 1) * size].reshape(shape)


def _typed(array: np.ndarray, spec: InputSpec, name: str) -> np.ndarray:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        found = "NaN" if np.isnan(array).any() else "infinity"
        raise DataError(
            f"input '{spec.name}' holds {found} in {name}. "
            "Check how that sample was preprocessed, or leave it out."
        )
    array = spec.quantize(array)
    with np.errstate(all="ignore"):
        typed = array.astype(spec.dtype)  # a copy: a generator may go on to reuse its buffer
    if not (np.array_equal(typed, array) if spec.dtype.kind in "biu" else np.isfinite(typed).all()):
        raise DataError(
            f"{name} holds {array.dtype} values that input {spec} cannot hold. "
            f"Save them as {spec.dtype}."
        )
    return typed
