"""Image files to upright 8-bit pixels."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from .downloads import CUT_OFF, failed_download
from .errors import UnreadableImageError

MAX_PIXELS, MAX_SIDE = 2**27, 100_000
# HEIC is listed so that a phone's photos are named as unreadable, not passed over in silence.
EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff")
EXTENSIONS += (".webp", ".avif", ".heic", ".heif", ".ppm", ".pgm", ".pbm", ".pnm")
# Only these: Pillow picks a decoder by content, and would run Ghostscript on PostScript in a .jpg.
_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def read_image(path: Path, channels: int) -> Image.Image:
    """The picture as a viewer shows it, in RGB or grey. Alpha is dropped."""
    if not path.is_file():
        raise UnreadableImageError(f"{path}: it is a broken link or not a file")
    try:
        with Image.open(path, formats=_DECODERS) as image:
            if max(image.size) > MAX_SIDE or image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            with suppress(Exception):  # a damaged EXIF block leaves the pixels usable
                ImageOps.exif_transpose(image, in_place=True)
            return _eight_bit(image).convert("RGB" if channels == 3 else "L")
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise UnreadableImageError(f"{path}: {_cause(path, error)}") from error


def _cause(path: Path, error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS:,} pixels or {MAX_SIDE:,} a side. Shrink it."
    if isinstance(error, UnidentifiedImageError):
        return failed_download(path) or "it is damaged or cut off, or not in a known image format"
    if isinstance(error, UnreadableImageError | PermissionError):
        return str(error)
    return CUT_OFF if "truncated" in str(error).lower() else f"it is damaged or cut off ({error})"


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode == "P":
        return image.convert("RGBA")
    if not image.mode.startswith(("I", "F")):
        return image
    # Pillow's own conversion clips at 255. From a TIFF it neither widens 12 bits nor inverts 16.
    tags = getattr(image, "tag_v2", {})
    white = 4095 if tags.get(ExifTags.Base.BitsPerSample) == (12,) else 65535
    pixels = np.asarray(image)
    if image.mode == "F" or pixels.min() < 0 or pixels.max() > white:
        raise UnreadableImageError("its pixels have no known range. Pass such data as .npy.")
    levels = np.rint(np.linspace(0, 255, white + 1)).astype(np.uint8)
    inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return Image.fromarray((levels[::-1] if inverted else levels)[pixels])
