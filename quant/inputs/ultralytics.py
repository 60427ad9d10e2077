"""How YOLO models are fed, by Ultralytics' metadata or by the kind of their head."""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace

from ...calib.heads import is_ultralytics_detr
from ..formats.common.hints import Hints

_USUAL_SIZE = 640
_ULTRALYTICS = Hints(
    "",
    mean=(0,),
    std=(255,),
    resize="letterbox",
    bgr=False,
    pad_value=114,
    interpolation="opencv",
    size=(_USUAL_SIZE, _USUAL_SIZE),
)
_YOLOX = replace(_ULTRALYTICS, std=(1,), resize="letterbox-corner", bgr=True)
_BY_HEAD = {
    "yolov5": ("YOLOv5", _ULTRALYTICS),
    "yolov8": ("YOLOv8", _ULTRALYTICS),
    "yolox": ("YOLOX", _YOLOX),
}


def is_from_ultralytics(metadata: Mapping[str, str]) -> bool:
    """YOLOv5 states only `names` and `stride`."""
    return "names" in metadata and not metadata.keys().isdisjoint({"stride", "imgsz"})


def ultralytics_hints(metadata: Mapping[str, str]) -> Hints:
    if not is_from_ultralytics(metadata):
        return Hints("")
    hints = replace(_ULTRALYTICS, why="as Ultralytics does, whose metadata the model has")
    if sides := _whole_numbers(metadata.get("imgsz", "")):
        stride = max(_whole_numbers(metadata.get("stride", "")), default=1)
        height, width = (-(-side // stride) * stride for side in (sides[0], sides[-1]))
        hints = replace(hints, size=(height, width))
    if metadata.get("task") == "classify":
        return replace(hints, resize="crop", crop_fraction=1.0, interpolation="bilinear")
    is_stretched = is_ultralytics_detr(metadata) or metadata.get("task") == "depth"
    return replace(hints, resize="stretch") if is_stretched else hints


def ultralytics_names(metadata: Mapping[str, str]) -> list[str]:
    """Its `names` are the text of a Python dict or list."""
    try:
        names = ast.literal_eval(metadata["names"]) if is_from_ultralytics(metadata) else []
        ordered = [names[key] for key in sorted(names, key=int)] if type(names) is dict else names
        return list(map(str, ordered))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return []


def head_hints(head: str | None) -> Hints:
    if head not in _BY_HEAD:
        return Hints("")
    family, hints = _BY_HEAD[head]
    return replace(hints, why=f"assumed from its head, which is {family}'s")


def _whole_numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\b[1-9]\d{0,4}\b", text)]
