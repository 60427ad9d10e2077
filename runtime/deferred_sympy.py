"""Imports onnx_ir, and puts off its import of sympy until that is used.

sympy takes 33 MB and longer to import than ResNet-50 takes to load. onnx_ir needs it only for
arithmetic on symbolic sizes, which running a model never does.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

# onnx_ir puts these in a table as it is imported, and only ever calls them.
_TABLED = ("Max", "Min", "Mod", "floor", "sqrt")


class _Deferred(ModuleType):
    """Only onnx_ir keeps this module. Asking it for anything else imports the real one."""

    def __getattr__(self, name: str) -> Any:
        if name in _TABLED and sys.modules.get("sympy") is self:
            return lambda *arguments: getattr(self, name)(*arguments)
        self.withdraw()
        return getattr(importlib.import_module("sympy"), name)

    def withdraw(self) -> None:
        if sys.modules.get("sympy") is self:
            del sys.modules["sympy"]


_deferred = _Deferred("sympy")
sys.modules.setdefault("sympy", _deferred)
try:
    importlib.import_module("onnx_ir")
finally:
    _deferred.withdraw()
