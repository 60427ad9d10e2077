"""A mask file as a class number for each pixel."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .errors import DataError, UnreadableImageError
from .images import MAX_PIXELS, read_image

UNLABELLED = 255
_DECODERS = ("PNG", "BMP", "GIF", "TIFF", "JPEG", "PPM", "WEBP")
_MOST_COLOURS = 100  # room for JPEG's noise around two levels


def class_colours() -> np.ndarray:
    """Pascal VOC's palette: a number's bits are dealt to red, green and blue, from the top down."""
    bits = np.arange(256)[:, None, None] >> np.arange(9).reshape(3, 3) & 1
    return (bits << np.c_[[7, 6, 5]]).sum(axis=1).astype(np.uint8)


def looks_like_mask(path: Path) -> bool:
    try:
        return read_image(path, 3).getcolors(_MOST_COLOURS) is not None
    except UnreadableImageError:
        return False


def read_mask(path: Path) -> np.ndarray:
    """A palette's indices, grey levels, the numbers of Pascal VOC's colours, or else alpha."""
    try:
        with Image.open(path, formats=_DECODERS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
            pixels = np.asarray(ImageOps.exif_transpose(image)).astype(np.int32)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise DataError(f"the mask {path} cannot be read ({error}). Save it again.") from error
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] in (2, 4) and np.ptp(pixels[..., -1]) and not np.ptp(pixels[..., :-1]):
        return pixels[..., -1]
    if pixels.shape[2] < 3 or (pixels[..., :3] == pixels[..., :1]).all():
        return pixels[..., 0]
    digits = np.array([2**16, 2**8, 1])
    numbers = {colour: n for n, colour in enumerate((class_colours() @ digits).tolist())}
    colours, places = np.unique(pixels[..., :3] @ digits, return_inverse=True)
    if strays := [colour for colour in colours.tolist() if colour not in numbers]:
        raise DataError(
            f"the mask {path} has the colour #{strays[0]:06x}, which is none of Pascal VOC's. "
            "Save class numbers, as grey levels or as a palette's indices."
        )
    return np.array([numbers[colour] for colour in colours.tolist()])[places]
