"""Opens whatever a user gives as data."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from . import ultralytics
from .annotations import Annotations, find_annotations
from .array_files import is_array_name
from .array_sets import array_files, array_items, file_items, folder_items
from .arrays import streamed_items
from .classes import Classes
from .dataset import Dataset, Item, Listed, peeked
from .errors import DataError, UnreadableImageError
from .flowers import is_flowers
from .folders import find_images
from .images import is_image_name
from .inputs import InputSpec, batch_size
from .listing import Entry, FileList, list_images
from .preprocessing import Preprocessing
from .sample import Origin, Sample
from .splits import TO_SCORE, Split
from .tables import SUFFIXES

Source = str | os.PathLike[str] | Iterable[Any]
# Which labels to take. "sure" suits images that need not have any, and drops doubtful ones.
Labels = Literal["any", "sure", "none"]
_KINDS = (
    "a folder of images, an image, a .csv, .tsv or .txt list of them, a data.yaml, COCO's JSON, "
    "or an .npy or .npz file"
)
_LISTS = (*SUFFIXES, *ultralytics.SUFFIXES, ".json")


@dataclass(frozen=True)
class Feeder:
    """Turns sources into samples for one model.

    `preprocessing` is None if it takes no images, and `classes` if it is not a classifier.
    `task` is what it is for, where that is known without running it.
    `names` are those of its classes. `check` sees each sample before it is used, and may raise.
    """

    inputs: Sequence[InputSpec]
    preprocessing: Preprocessing | None = None
    classes: Classes | None = None
    threads: int = 1
    task: str | None = None
    names: Sequence[str] = ()
    check: Callable[[Sample], None] | None = None

    def open(self, source: Source, split: Split = TO_SCORE, labels: Labels = "any") -> Dataset:
        """Checks what can be checked without reading it all. `split` applies if it has any."""
        return replace(self._open(source, split, labels), check=self.check)

    def _open(self, source: Source, split: Split, labels: Labels) -> Dataset:
        batch = batch_size(self.inputs)
        if isinstance(source, Mapping) or hasattr(source, "__array__"):
            items = array_items(source, "the array", self.inputs)
            return Listed(name="the array", items=items, batch=batch)
        if not isinstance(source, str | os.PathLike):
            needs_classes = self.classes is not None and labels == "any"
            stream = peeked(streamed_items(source, self.inputs, needs_classes), "the iterable")
            return Dataset(name="the iterable", items=stream, batch=batch)
        path = Path(source)
        if not os.fspath(source) or not path.exists():
            raise DataError(f"there is no file or folder '{source}'. Name {_KINDS}.")
        if path.is_dir() and self._holds_arrays(path):
            return Listed(name=str(path), items=folder_items(path, self.inputs), batch=batch)
        if path.is_dir() or is_image_name(path.name) or path.suffix.lower() in _LISTS:
            return self._images(path, split, labels)
        if not is_array_name(path.name) or not path.is_file():
            raise DataError(f"cannot read samples from {path}. Name {_KINDS}.")
        return Listed(name=str(path), items=file_items(path, self.inputs), batch=batch)

    def _holds_arrays(self, folder: Path) -> bool:
        """Images come first, since arrays beside them are often labels or embeddings."""
        takes_images = self.preprocessing is not None
        return bool(array_files(folder)) and not (takes_images and find_images(folder, []))

    def _images(self, root: Path, split: Split, wanted: Labels) -> Dataset:
        preprocessing, classes = self.preprocessing, None if wanted == "none" else self.classes
        if preprocessing is None:
            is_open = len(self.inputs) == 1 and None in (self.inputs[0].shape or (None,))[1:]
            advice = ", or fill in the open sizes with --input-shape" if is_open else ""
            raise DataError(
                f"{root}: images need a model with one input of 1 or 3 channels, and this takes "
                f"{', '.join(map(str, self.inputs))}. Pass preprocessed arrays, as an .npz keyed "
                f"by input name{advice}."
            )

        def item(entry: Entry) -> Item:
            name, (path, label, group) = preprocessing.input.name, entry
            origin = Origin(path, found.objects.get(path), found.masks.get(path))
            return Item(
                str(path),
                lambda: {name: preprocessing.load(path, listing.warnings)},
                label,
                group,
                origin,
            )

        listing = list_images(root, split, classes, only_if_sure=wanted == "sure")
        found, chosen = self._annotations(listing, wanted), listing.layout.split
        return Listed(
            name=f"{root} ({chosen})" if chosen and not is_flowers(root) else str(root),
            items=_check_some_decode(list(map(item, listing.entries)), root, listing.warnings),
            batch=batch_size([preprocessing.input]),
            threads=self.threads,
            holds_images=True,
            split=chosen,
            label_rules={"classify": listing.rule} if listing.rule else found.rules,
            class_names=listing.class_names,
            warnings=listing.warnings,
        )

    def _annotations(self, listing: FileList, wanted: Labels) -> Annotations:
        may_need_them = self.classes is None and self.task in (None, "detect", "segment")
        if wanted == "none" or not may_need_them or not listing.entries:
            return Annotations()
        images = [entry.path for entry in listing.entries]
        found = listing.annotations or find_annotations(images, listing.layout)
        if found.fault and self.task == "detect" and wanted == "any":
            raise found.fault
        if found.fault and self.task != "segment":
            listing.warnings.append(f"the labels were not used: {found.fault}")
        if found.unpaired and self.task != "detect":
            listing.warnings.append(
                f"no image has a mask, though there is {found.unpaired}. Give each mask its "
                f"image's name, as in {images[0].stem}.png."
            )
        return found


def check_split(split: str | None, datasets: Iterable[Dataset | None]) -> None:
    """Refuses a split that was asked for and picks nothing, since all images would be used."""
    if split is not None and not any(dataset and dataset.split for dataset in datasets):
        raise DataError(
            "--split needs data with splits: folders such as train/ and val/, a data.yaml, or "
            f"Pascal VOC or Flowers-102 as downloaded. Name the folder of the '{split}' images."
        )


def _check_some_decode(items: list[Item], root: Path, warnings: list[str]) -> list[Item]:
    faults = [f"\n  {warning}" for warning in warnings]
    for item in items:
        try:
            item.load()
        except UnreadableImageError as error:
            faults.append(f"\n  {error}")
        else:
            return items
    more = [f"\n  and {len(faults) - 5} more"] if len(faults) > 5 else []
    raise DataError(
        f"no usable image in {root}. Pass JPEG, PNG, WebP, BMP or TIFF files, or preprocessed "
        f"samples as one .npy or .npz file.{''.join(faults[:5] + more)}"
    )
