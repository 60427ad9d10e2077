"""Checks outputs before the work starts, and puts them in place only when all of it is done."""

import os
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import onnx_ir as ir

from ...runtime import ModelError
from ..formats import FORMATS, output_files
from ..formats.c import is_foreign_header
from .drafts import scratch_folder, write_together
from .links import check_links_agree, target_of
from .saving import save_model


def check_destinations(files: Sequence[Path], sources: Iterable[Path]) -> None:
    """Refuses a file that cannot be written, or that is one of `sources` under any name."""
    existing = [file for file in files if os.path.exists(file)]  # noqa: PTH110  # never raises
    for source in filter(Path.exists, sources):
        for file in filter(source.samefile, existing):
            raise ModelError(f"writing {file} would overwrite {source}. Choose another name.")
    targets: dict[Path, Path] = {}
    for file in files:
        if file in existing and not file.is_file():
            raise ModelError(f"cannot write {file}: it is not a file. Choose another name.")
        if file in existing and is_foreign_header(file):
            raise ModelError(
                f"the C output would replace {file}, which eightfold did not write. "
                "Choose another name, or move that header."
            )
        try:
            target = target_of(file)
            with scratch_folder(target.parent) as folder:
                (folder / target.name).touch()
        except OSError as error:
            raise ModelError(
                f"cannot write {file}: {error.strerror}. Choose a folder that exists and that "
                "you may write to."
            ) from error
        if (twin := targets.setdefault(target, file)).suffix != file.suffix:
            raise ModelError(f"{twin} and {file} are one file, by a link. Choose another name.")
    for file in files:
        if any(file.suffix.lower() in form.extensions for form in FORMATS if form.also_writes):
            check_links_agree(output_files(file))


class Staging:
    """Model files that can be read back before they replace anything."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._drafts: dict[Path, Path] = {}

    def save(self, model: ir.Model, destination: Path) -> Path:
        draft = Path(tempfile.mkdtemp(dir=self._folder)) / destination.name
        try:
            save_model(model, draft)
        except ModelError as error:
            raise ModelError(str(error).replace(str(draft), str(destination))) from error
        except OSError as error:
            raise ModelError(
                f"cannot write a draft of {destination} in {tempfile.gettempdir()}: "
                f"{error.strerror}. Make room there, or name another folder in TMPDIR."
            ) from error
        self._drafts.update(zip(output_files(destination), output_files(draft), strict=True))
        return draft

    def commit(self, others: dict[Path, bytes]) -> None:
        """Writes the models and `others`, all or none."""
        with ExitStack() as opened:  # Windows cannot remove a draft that is still being read
            models = {
                to: opened.enter_context(closing(_pieces(d))) for to, d in self._drafts.items()
            }
            write_together(models | {path: [data] for path, data in others.items()})


def _pieces(path: Path) -> Generator[bytes, None, None]:
    with path.open("rb") as file:
        while piece := file.read(2**20):
            yield piece


@contextmanager
def staging() -> Iterator[Staging]:
    with scratch_folder() as folder:
        yield Staging(folder)
