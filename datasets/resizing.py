"""Where a picture goes in a model's input, and the resampling that puts it there."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

RESIZE_METHODS = ("crop", "stretch", "letterbox", "letterbox-corner")
PILLOW_FILTERS = ("bilinear", "bicubic", "nearest")
INTERPOLATIONS = (*PILLOW_FILTERS, "opencv", "opencv-cubic", "opencv-nearest")
# Libraries that mean the same resizing make whole pixels of it differently. "usual" is that of
# torchvision and timm for `crop`, and of YOLOX for `letterbox-corner`. "nearest" is what a file
# means that names none.
ROUNDINGS = ("usual", "transformers", "model-api", "nearest")
CROP_FRACTION = 0.875
LEAST_CROP_FRACTION = 0.1
_LONGEST_ASPECT = 32  # past this, `crop` trims the ends first: scaled whole, they could fill memory
_OPENCV_ONE = 2048  # its weights have 11 bits
_OPENCV_SLOPE = -0.75  # of its cubic at one pixel's distance, where Pillow's has -0.5

Size = tuple[int, int]  # width and height


@dataclass(frozen=True)
class Placement:
    """The `part` of a picture (left, top, right, bottom) is resampled to `size`, and put with its
    top left corner `at` a place in an input of the size `canvas`. What overhangs is cut off.

    So for x and for y, input = original * scale + offset, where pixel i spans i to i + 1.
    """

    part: tuple[int, int, int, int]
    size: Size
    at: tuple[int, int]
    canvas: Size

    @property
    def scale(self) -> tuple[float, float]:
        left, top, right, bottom = self.part
        return self.size[0] / (right - left), self.size[1] / (bottom - top)

    @property
    def offset(self) -> tuple[float, float]:
        x, y = (self.at[axis] - self.part[axis] * self.scale[axis] for axis in (0, 1))
        return x, y

    def apply(self, image: Image.Image, interpolation: str, pad_value: int) -> Image.Image:
        part = image if self.part == (0, 0, *image.size) else image.crop(self.part)
        if interpolation in PILLOW_FILTERS:
            scaled = part.resize(self.size, Image.Resampling[interpolation.upper()])
        else:
            scaled = Image.fromarray(_OPENCV[interpolation](np.asarray(part), self.size))
        canvas = Image.new(image.mode, self.canvas, (pad_value,) * len(image.getbands()))
        canvas.paste(scaled, self.at)
        return canvas


def place(picture: Size, canvas: Size, resize: str, fraction: float, rounding: str) -> Placement:
    """`fraction` is the share of each side that `crop` and `stretch` keep."""
    if resize.startswith("letterbox"):
        return _letterbox(picture, canvas, resize == "letterbox", rounding)
    if resize == "crop" and rounding == "model-api" and fraction == 1:
        return Placement(_centre(picture, _model_api_cut(picture, canvas)), canvas, (0, 0), canvas)
    whole = round if rounding == "nearest" else math.floor
    kept, size = picture, (whole(canvas[0] / fraction), whole(canvas[1] / fraction))
    if resize == "crop":
        longest = _LONGEST_ASPECT * min(picture)
        kept = min(picture[0], longest), min(picture[1], longest)
        size = _covering(kept, size, rounding)
    half = round if rounding == "usual" else math.floor
    at = -half((size[0] - canvas[0]) / 2), -half((size[1] - canvas[1]) / 2)
    return Placement(_centre(picture, kept), size, at, canvas)


def _letterbox(picture: Size, canvas: Size, is_centred: bool, rounding: str) -> Placement:
    scale = min(canvas[0] / picture[0], canvas[1] / picture[1])
    whole = math.floor if rounding == "usual" and not is_centred else round
    width, height = (max(whole(side * scale), 1) for side in picture)
    at = ((canvas[0] - width) // 2, (canvas[1] - height) // 2) if is_centred else (0, 0)
    return Placement((0, 0, *picture), (width, height), at, canvas)


def _covering(picture: Size, least: Size, rounding: str) -> Size:
    """The smallest size in the picture's proportions that covers `least`."""
    if rounding == "nearest":
        scale = max(least[0] / picture[0], least[1] / picture[1])
        width, height = (round(side * scale) for side in picture)
    elif least[0] == least[1]:
        width, height = (least[0] * side // min(picture) for side in picture)
    else:  # only timm has a rule for an oblong input
        shrink = min(picture[0] / least[0], picture[1] / least[1])
        width, height = (round(side / shrink) for side in picture)
    return width, height


def _model_api_cut(picture: Size, canvas: Size) -> Size:
    """Model API cuts before it scales. For an oblong input it cuts an oblong the other way up."""
    (width, height), ratio = picture, canvas[1] / canvas[0]
    if ratio == 1:
        return min(picture), min(picture)
    if ratio < 1:
        return min(max(math.floor(height * ratio), 1), width), height
    return width, min(max(math.floor(width / ratio), 1), height)


def _centre(picture: Size, size: Size) -> tuple[int, int, int, int]:
    left, top = (picture[0] - size[0]) // 2, (picture[1] - size[1]) // 2
    return left, top, left + size[0], top + size[1]


def opencv_linear(pixels: np.ndarray, size: Size) -> np.ndarray:
    """cv2.resize with INTER_LINEAR, in its fixed-point arithmetic. It reads four pixels for each
    that it makes, however much it shrinks."""
    image = np.atleast_3d(pixels)
    columns, across = _opencv_taps(image.shape[1], size[0], merges_at_edges=True)
    rows, down = _opencv_taps(image.shape[0], size[1], merges_at_edges=False)
    total = np.full((size[1], size[0], image.shape[2]), 2, np.int32)
    for lines, weights in zip((image[row] for row in rows), down, strict=True):
        left, right = (lines.take(columns[i], axis=1) * across[i, :, None] for i in (0, 1))
        total += (((left + right) >> 4) * weights[:, None, None]) >> 16
    return (total >> 2).astype(np.uint8).reshape(size[1], size[0], *pixels.shape[2:])


def _opencv_taps(old: int, new: int, merges_at_edges: bool) -> tuple[np.ndarray, np.ndarray]:
    """The two pixels that each new one is made of, and their weights."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    centres = centres.clip(0, old - 1) if merges_at_edges else centres
    first = np.floor(centres)
    weights = np.rint(np.stack([1 - (centres - first), centres - first]) * _OPENCV_ONE)
    return np.stack([first, first + 1]).clip(0, old - 1).astype(np.intp), weights.astype(np.int32)


def opencv_cubic(pixels: np.ndarray, size: Size) -> np.ndarray:
    """cv2.resize with INTER_CUBIC, to within the one level by which its own builds differ."""
    for axis, new in enumerate(size[::-1]):
        lines = np.moveaxis(pixels, axis, -1)
        centres = (np.arange(new) + 0.5) * lines.shape[-1] / new - 0.5
        taps = np.floor(centres).astype(np.intp) + np.c_[-1:3]
        far = np.abs(taps - centres)
        inner = (far - 1) * ((_OPENCV_SLOPE + 2) * far**2 - far - 1)
        weights = np.where(far < 1, inner, _OPENCV_SLOPE * (far - 1) * (far - 2) ** 2)
        mixed = (lines.take(taps, axis=-1, mode="clip") * weights.astype(np.float32)).sum(axis=-2)
        pixels = np.moveaxis(mixed, -1, axis)
    return np.rint(pixels).clip(0, 255).astype(np.uint8)


def opencv_nearest(pixels: np.ndarray, size: Size) -> np.ndarray:
    """cv2.resize with INTER_NEAREST, which goes by a pixel's corner and not its centre."""
    for axis, new in enumerate(size[::-1]):
        places = np.arange(new) * (1 / (new / pixels.shape[axis]))
        pixels = pixels.take(places.astype(np.intp), axis=axis, mode="clip")
    return pixels


_OPENCV = {"opencv": opencv_linear, "opencv-cubic": opencv_cubic, "opencv-nearest": opencv_nearest}
