"""A list or a map of names, written in JSON, Python or YAML. Nothing in it is run."""

import ast
import json
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from .errors import DataError

HOLDERS = ("id2label", "names", "classes", "labels", "label_names")  # keys that hold the names
MAX_SOURCE_LENGTH = 2**21  # of Python or YAML, whose parsers take far more time and memory
_FAULTS = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
_COMMENTS = r"(?:\s|#.*)*+"
_JSON = re.compile(r'\s*(?:\[\s*"|\{\s*"[^"]*"\s*:)')
_PYTHON = re.compile(
    rf"""\A{_COMMENTS}(?:[\[(]{_COMMENTS}['"]\w|\{{{_COMMENTS}(?:\d+\s*:|['"]\w))"""
    r"|^\w+ *(?::[\w\[\], .]+)?= *[\[({]",
    re.MULTILINE,
)
_YAML = re.compile(
    rf"\A{_COMMENTS}(?:---\s|- .*\n{_COMMENTS}- |\[[^\[\],]*+,[^\[\]]*+\]\s*\Z)"
    rf"|^(?:{'|'.join(HOLDERS)}) *: *(?:[\[{{]|(?:#.*)?\n{_COMMENTS}(?:- |\d+ *:))",
    re.MULTILINE,
)


def read_literal(text: str, path: Path, count: int) -> Any:
    """None for plain lines. Of several literals in Python, one of `count` entries is preferred."""
    suffix = path.suffix.lower()
    looks = {
        "JSON": suffix == ".json" or _JSON.match(text),
        "Python": suffix == ".py" or _JSON.match(text) or _PYTHON.search(text),
        "YAML": suffix in (".yaml", ".yml") or _YAML.search(text),
    }
    parsers = {"JSON": json.loads, "Python": lambda text: _python(text, count), "YAML": parse_yaml}
    faults = []
    for language in filter(looks.get, looks):
        try:
            if language != "JSON" and len(text) > MAX_SOURCE_LENGTH:
                raise ValueError(f"it is over the limit of {MAX_SOURCE_LENGTH:,} characters")
            return parsers[language](text) or []
        except _FAULTS as error:
            faults.append(f"{path} is not valid {language} ({' '.join(str(error).split())}).")
    if faults:
        raise DataError(f"{faults[0]} Mend it.")
    return None


def parse_yaml(text: str) -> Any:
    """With every scalar as text, so that a class called `no` or `007` keeps its name."""
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(str(error)) from error


def _python(text: str, count: int) -> Any:
    with warnings.catch_warnings(action="ignore"):  # of backslashes in names
        statements = ast.parse(text.strip(), "the file").body
    found = []
    for statement in statements:
        if isinstance(value := getattr(statement, "value", None), ast.List | ast.Tuple | ast.Dict):
            with suppress(ValueError):
                found.append(ast.literal_eval(value))
    if not found:
        raise ValueError("it has no list, tuple or dict of plain names")
    return min(found, key=lambda literal: (len(literal) != count, not _has_text(literal)))


def _has_text(literal: Any) -> bool:
    entries = [*literal, *literal.values()] if isinstance(literal, dict) else literal
    return any(isinstance(entry, str) for entry in entries)
