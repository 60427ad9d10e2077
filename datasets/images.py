"""Image files to upright 8-bit pixels."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin, UnidentifiedImageError

from .downloads import CUT_OFF, failed_download
from .errors import UnreadableImageError

MAX_PIXELS, MAX_SIDE = 2**27, 100_000
EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff")
EXTENSIONS += (".webp", ".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm")
# Only these: Pillow picks a decoder by content, and would run Ghostscript on PostScript in a .jpg.
_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_PASSED_OVER = (
    ".jp2",
    ".j2k",
    ".jpf",
    ".jpx",
    ".jxl",
    ".jxr",
    ".tga",
    ".pcx",
    ".dib",
    ".qoi",
    ".psd",
)
_PASSED_OVER += (".exr", ".hdr", ".pfm", ".pam", ".dds", ".svg", ".eps", ".dcm", ".fits", ".svs")
_PASSED_OVER += (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw")
_HEIF_START = re.compile(rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
_DEPTHS = (8, 12, 16)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def passed_over(folder: Path, names: Sequence[str]) -> list[str]:
    """A warning if some of these files are pictures in a format that is not read."""
    suffixes = Counter(Path(name).suffix.lower() for name in names)
    counts = [f"{suffixes[suffix]} {suffix}" for suffix in _PASSED_OVER if suffixes[suffix]]
    warning = f"{folder} has pictures in a format that is not read ({', '.join(counts)})."
    return [f"{warning} To use them, save them as PNG or JPEG."] if counts else []


def read_image(path: Path, channels: int, warnings: list[str] | None = None) -> Image.Image:
    """The picture as a viewer shows it, in RGB or grey. Alpha is dropped."""
    if not path.is_file():
        raise UnreadableImageError(f"{path}: it is a broken link or not a file")
    try:
        image, guessed_depth = _eight_bit(path)
        image = image.convert("RGB" if channels == 3 else "L")
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise UnreadableImageError(f"{path}: {_cause(path, error)}") from error
    if guessed_depth and warnings is not None:
        # It names no file, as that would depend on which thread came first.
        warning = (
            f"some pictures fill only {guessed_depth} of the bits that their files have for a "
            f"pixel, so {2**guessed_depth - 1} was taken for white in them. If the model was "
            "trained otherwise, pass preprocessed arrays."
        )
        if warning not in warnings:
            warnings.insert(0, warning)
    return image


@cache
def _decoders() -> tuple[str, ...]:
    # Photoshop's XMP outgrows Pillow's limit for one text. That for all of them still holds.
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
    try:
        import pillow_heif

        pillow_heif.register_heif_opener()  # it puts off its library's ImportError until here
    except ImportError:
        return _DECODERS
    return (*_DECODERS, "HEIF")


def _decoded(path: Path, low_bytes: bool = False) -> tuple[Image.Image, bool]:
    """The upright picture, and whether it has only one byte of each 16-bit colour.

    Pillow keeps the high byte, so it gives the low one if it is told the other byte order.
    """
    # Given a path, Pillow maps an uncompressed TIFF with the size that it has once turned.
    with path.open("rb") as file:
        image = Image.open(file, formats=_decoders())
        if max(image.size) > MAX_SIDE or image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        tags = getattr(image, "tag_v2", {})
        image.tile = [_with_wide_colours(tile, tags) for tile in image.tile]
        swapped = list(map(_in_other_byte_order, image.tile))
        is_halved = swapped != image.tile
        if low_bytes:
            if _is_planar(tags) and swapped[0].codec_name == "libtiff":  # which ignores the order
                raise UnreadableImageError(
                    "its 12-bit colours are in compressed planes. Save it as PNG."
                )
            image.tile = swapped
        image.load()
        with suppress(Exception):  # a damaged EXIF block leaves the pixels usable
            ImageOps.exif_transpose(image, in_place=True)
    return image, is_halved


def _is_planar(tags: Any) -> bool:
    return tags.get(ExifTags.Base.PlanarConfiguration) == 2


def _with_wide_colours(tile: ImageFile._Tile, tags: Any) -> ImageFile._Tile:
    """Pillow takes a TIFF's 16-bit planes for bytes, and rounds a PPM's low bytes away."""
    if tile.codec_name == "ppm" and tile.args == ("RGB", 2**16 - 1):
        return tile._replace(codec_name="raw", args="RGB;16B")
    is_wide = _is_planar(tags) and tags.get(ExifTags.Base.BitsPerSample, ())[:2] == (16, 16)
    if is_wide and tile.codec_name == "raw" and isinstance(tile.args, tuple):
        order = "B" if tags.prefix == b"MM" else "L"
        return tile._replace(args=(f"{tile.args[0]};16{order}", *tile.args[1:]))
    return tile


def _in_other_byte_order(tile: ImageFile._Tile) -> ImageFile._Tile:
    mode, *others = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
    if not (found := re.fullmatch(r"([RGBAX]+;16)([BLN])", str(mode))):
        return tile
    is_big = found[2] == "B" or (found[2] == "N" and sys.byteorder == "big")
    mode = found[1] + ("L" if is_big else "B")
    return tile._replace(args=(mode, *others) if others else mode)


def _cause(path: Path, error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS:,} pixels or {MAX_SIDE:,} a side. Shrink it."
    if isinstance(error, UnidentifiedImageError):
        with path.open("rb") as file:
            if _HEIF_START.match(file.read(12)) and "HEIF" not in _decoders():
                return "it is HEIC. Run `pip install 'eightfold[heic]'`, or save it as JPEG."
        return failed_download(path) or "it is damaged or cut off, or not in a known image format"
    if isinstance(error, UnreadableImageError | PermissionError):
        return str(error)
    return CUT_OFF if "truncated" in str(error).lower() else f"it is damaged or cut off ({error})"


def _eight_bit(path: Path) -> tuple[Image.Image, int | None]:
    """The picture, and the depth that it was taken to have if that is less than its file's."""
    image, is_halved = _decoded(path)
    if image.mode == "P":
        return image.convert("RGBA"), None
    if is_halved and (high := np.asarray(image)[..., :3]).max() < 2 ** (_DEPTHS[-2] - 8):
        pixels = high.astype(np.uint16) << 8 | np.asarray(_decoded(path, True)[0])[..., :3]
    elif image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
    else:
        return image, None
    if image.mode == "F" or pixels.min() < 0 or pixels.max() >= 2 ** _DEPTHS[-1]:
        raise UnreadableImageError("its pixels have no known range. Pass such data as .npy.")
    # Pillow's own conversion clips at 255. From a TIFF it neither widens 12 bits nor inverts 16.
    tags = getattr(image, "tag_v2", {})
    stated = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    # Cameras and numpy put fewer bits in a wide pixel, and no file says how many.
    depth = next(bits for bits in _DEPTHS if pixels.max() < 2**bits)
    depth = stated if stated == 12 else depth
    levels = np.rint(np.linspace(0, 255, 2**depth)).astype(np.uint8)
    image = Image.fromarray((levels[::-1] if inverted else levels)[pixels])
    return image, depth if depth < stated and pixels.any() else None
