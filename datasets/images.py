"""Image files to upright 8-bit pixels."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from .errors import UnreadableImageError

# HEIC is listed so that a phone's photos are named as unreadable, not passed over in silence.
EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff")
EXTENSIONS += (".webp", ".avif", ".heic", ".heif", ".ppm", ".pgm", ".pbm", ".pnm")
# Pillow goes by content, and would hand PostScript in a .jpg to another program.
_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def read_image(path: Path, channels: int) -> Image.Image:
    """The picture as a viewer shows it, in RGB or grey. Alpha is dropped."""
    if not path.is_file():
        raise UnreadableImageError(f"{path}: it is a broken link or not a file")
    try:
        with Image.open(path, formats=_DECODERS) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _eight_bit(image).convert("RGB" if channels == 3 else "L")
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"{path}: it is not in a known image format") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise UnreadableImageError(f"{path}: {error}") from error


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floats of unknown range; pass such data as .npy")
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits to 255
        return Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
    return image.convert("RGBA") if image.mode == "P" else image
