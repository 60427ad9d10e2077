"""The NPU makers' offline compilers, which say what would run where. These run in the worker."""

import contextlib
import csv
import functools
import importlib
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .child import last_words
from .runtimes import import_onnxruntime

_VELA_MEMORIES = {
    "sram": "SRAM",
    "dram": "DRAM",
    "on_chip_flash": "on-chip flash",
    "off_chip_flash": "flash",
}


@dataclass(frozen=True)
class Compiled:
    compiler: str
    partitions: int
    on_cpu: Sequence[tuple[str, str]]  # each operator's type and name
    cycles: int | None
    memory: dict[str, int]  # bytes, by what they are of


def vela(path: Path, device: str, folder: Path) -> Compiled:
    from ..formats.tflite.reader import read_network

    version = importlib.import_module("ethosu.vela").__version__
    flags = [f"--accelerator-config={device}", f"--output-dir={folder}", str(path.absolute())]
    command = [sys.executable, "-P", "-m", "ethosu.vela", *flags]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise RuntimeError(last_words((done.stderr or done.stdout).strip().rpartition("\n")[2]))
    operators = read_network(next(folder.glob("*.tflite"))).operators
    on_cpu = [(o.kind, o.outputs[0].name) for o in operators if o.kind != "ethos-u"]
    with next(folder.glob("*.csv")).open(encoding="utf-8", errors="replace") as file:
        figures = next(csv.DictReader(file))
    kibibytes = {name: figures.get(f"{key}_memory_used") for key, name in _VELA_MEMORIES.items()}
    partitions = len(operators) - len(on_cpu)
    return Compiled(
        f"Vela {version}, for {device}",
        partitions,
        on_cpu,
        round(float(figures["cycles_total"])) if partitions else None,
        {name: size for name, used in kibibytes.items() if (size := int(1024 * float(used or 0)))},
    )


def qnn(path: Path, device: str, folder: Path) -> Compiled:
    import onnx

    if not device.isdecimal():  # which it would ignore
        raise ValueError(f"--device is '{device}'. Give the SoC's number in Qualcomm's SDK.")
    ort, plugin = _with_qnn()
    options, context = ort.SessionOptions(), folder / "context.onnx"
    options.log_severity_level = 3
    devices = [found for found in ort.get_ep_devices() if found.ep_name == plugin.get_ep_name()]
    if not devices:
        raise ImportError("onnxruntime-qnn offers no device here")
    options.add_provider_for_devices(
        devices[:1], {"backend_path": plugin.get_qnn_htp_path(), "soc_model": device}
    )
    for key, value in ("enable", "1"), ("embed_mode", "1"), ("file_path", str(context)):
        options.add_session_config_entry(f"ep.context_{key}", value)
    source = path.absolute()
    with contextlib.chdir(folder):  # for whatever else the compiler leaves behind
        ort.InferenceSession(source, options, enable_fallback=False)
    # There may be no context when nothing reached the NPU.
    nodes = onnx.load(context if context.exists() else source, load_external_data=False).graph.node
    parts = [node for node in nodes if node.op_type == "EPContext"]
    size = sum(len(a.s) for node in parts for a in node.attribute if a.name == "ep_cache_context")
    return Compiled(
        f"onnxruntime-qnn {plugin.__version__}, for SoC model {device}",
        len(parts),
        [(n.op_type, n.name or n.output[0]) for n in nodes if n.op_type != "EPContext"],
        None,
        {"compiled context": size} if size else {},
    )


@functools.cache  # a library can be registered only once
def _with_qnn() -> tuple[Any, Any]:
    ort, plugin = import_onnxruntime(), importlib.import_module("onnxruntime_qnn")
    try:
        ort.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    except Exception as error:
        raise ImportError(f"onnxruntime-qnn does not load: {error}") from error
    return ort, plugin
