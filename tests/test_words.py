"""One meaning for each word, as far as a test can tell."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_two_classes_share_a_name():
    folders = ("calib", "datasets", "quant", "runtime")
    trees = (ast.parse(p.read_bytes()) for f in folders for p in (ROOT / f).rglob("*.py"))
    names = Counter(
        node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
