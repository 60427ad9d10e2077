"""A net's nested <rt_info> as flat metadata, with dots between the levels."""

import re
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element, SubElement

from ....runtime import ModelError

MAX_DEPTH = 32
_TAG = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")


def flatten(element: Element, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    if len(above) > MAX_DEPTH:
        raise ModelError(f"<rt_info> is nested over {MAX_DEPTH} deep. Export the model again.")
    for child in element:
        name = child.get("name", "info") if child.tag == "info" else child.tag
        path = (*above, "conversion_parameters" if name == "cli_parameters" else name)
        if "value" in child.attrib:
            yield ".".join(path), child.attrib["value"]
        yield from flatten(child, path)


def nest(metadata: Mapping[str, str]) -> Element:
    root = Element("rt_info")
    groups: dict[str, Element] = {}
    for key, value in metadata.items():
        *levels, leaf = key.split(".", MAX_DEPTH - 1)
        parent = root
        for depth, level in enumerate(levels):
            path = ".".join(levels[: depth + 1])
            if path in metadata or not _TAG.fullmatch(level):  # an entry cannot also be a group
                leaf = ".".join([*levels[depth:], leaf])
                break
            if path not in groups:
                groups[path] = SubElement(parent, level)
            parent = groups[path]
        if _TAG.fullmatch(leaf):
            SubElement(parent, leaf, value=value)
        else:
            SubElement(parent, "info", name=leaf, value=value)
    return root
