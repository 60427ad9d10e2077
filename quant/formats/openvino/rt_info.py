"""A net's nested <rt_info> as flat metadata, with dots between the levels."""

import re
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element, SubElement

from ....runtime import ModelError
from ..common.limits import MAX_DEPTH

_TAG = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")


def flatten(element: Element, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    if len(above) > MAX_DEPTH:
        raise ModelError(f"<rt_info> is nested over {MAX_DEPTH} deep. Export the model again.")
    for child in element:
        name = child.get("name", "info") if child.tag == "info" else child.tag
        is_renamed = (element.tag, name) == ("meta_data", "cli_parameters")  # since version 10
        path = (*above, "conversion_parameters" if is_renamed else name)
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
            if path in metadata:  # an entry cannot also be a group
                leaf = ".".join([*levels[depth:], leaf])
                break
            if path not in groups:
                groups[path] = _child(parent, level)
            parent = groups[path]
        _child(parent, leaf).set("value", value)
    return root


def _child(parent: Element, name: str) -> Element:
    if _TAG.fullmatch(name):
        return SubElement(parent, name)
    return SubElement(parent, "info", name=name)
