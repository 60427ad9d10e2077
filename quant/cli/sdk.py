"""Write the sources of the C library that runs .e8 files, with an example."""

import argparse
import shlex
from importlib import metadata
from pathlib import Path

_SOURCES = Path(__file__).parents[2] / "runtime" / "native"
_FOR_PYTHON = "module.cpp"
_SIGNATURE = b"# libeightfold"  # with which its CMakeLists.txt begins


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="FOLDER", help="a new or empty folder, or an earlier SDK"
    )


def main(args: argparse.Namespace) -> int:
    from ...runtime import ModelError
    from ..output.drafts import write_together

    folder: Path = args.folder
    sources = (p for p in sorted(_SOURCES.rglob("*")) if p.is_file() and p.name != _FOR_PYTHON)
    contents = {folder / path.relative_to(_SOURCES): [path.read_bytes()] for path in sources}
    if licence := metadata.distribution("eightfold").read_text("licenses/LICENSE"):
        contents[folder / "LICENSE"] = [licence.encode()]
    taken = [path for path in contents if path.exists()]
    lists = folder / "CMakeLists.txt"
    if taken and not (lists in taken and lists.read_bytes().startswith(_SIGNATURE)):
        raise ModelError(
            f"the SDK would replace {taken[0]}, which eightfold did not write. Name a new folder."
        )
    for path in contents:
        path.parent.mkdir(parents=True, exist_ok=True)
    write_together(contents)
    source, build = (shlex.quote(str(path)) for path in (folder, folder / "build"))
    print(f"Wrote the C library's sources to {folder}. To build it and classify a picture:")
    print(f"  cmake -S {source} -B {build} && cmake --build {build} --parallel 4")
    print(f"  {build}/classify model.e8 photo.ppm")
    return 0
