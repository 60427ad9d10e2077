"""What quantizing costs, as Markdown tables of whole processes. See docs/scale.md."""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from accuracy import IMAGES, QUANTIZE, SHARED, Bench
from latency import print_header, print_row
from processes import Cost, cost_of

import modern  # isort: skip  # on the path that `accuracy` extends


def cell(cost: Cost) -> str:
    return f"{cost.seconds:.1f} s, {cost.megabytes:,.0f} MB"


def beside_nncf(work: Path) -> None:
    """The two take turns, on the same samples."""
    print_header("Model", "NNCF", "eightfold", "Times NNCF's", "`--effort fast`")
    bench = Bench("resnet50vd-flowers", work)
    ours = bench.our_command(work / "reference.xml", "default", IMAGES)
    commands = {bench.name: (bench.peer_command("nncf"), ours)}
    for name, model in modern.MODELS.items():
        np.save(samples := work / f"{name}.npy", np.concatenate(model.calibration()))
        peer = [sys.executable, modern.__file__, "nncf", name, work / f"{name}.nncf.xml"]
        commands[name] = (
            peer,
            [*QUANTIZE, model.file, "--calib", samples, "-o", work / f"{name}.onnx"],
        )
    for name, (peer, ours) in commands.items():
        theirs, usual, fast = map(cost_of, (peer, ours, [*ours, "--effort", "fast"]))
        print_row(
            name, cell(theirs), cell(usual), f"{usual.seconds / theirs.seconds:.2f}", cell(fast)
        )


def large_pictures(work: Path) -> None:
    print_header("Pictures", "1 thread", "8 threads", "Same bytes")
    for height, width in (1024, 1024), (1024, 2048):
        (folder := work / f"{height}x{width}").mkdir(exist_ok=True)
        script = SHARED / "cases" / "big_picture.py"
        subprocess.run([sys.executable, script, folder, str(height), str(width)], check=True)
        command = [*QUANTIZE, folder / "m.onnx", "--calib", SHARED / "scenes" / "calib"]
        files = {threads: folder / f"{threads}.onnx" for threads in (1, 8)}
        costs = [cost_of([*command, "--limit", 24, "--threads", n, "-o", files[n]]) for n in files]
        is_same = files[1].read_bytes() == files[8].read_bytes()
        print_row(f"{height}x{width}", *map(cell, costs), "yes" if is_same else "no")


def on_a_cluster(work: Path) -> None:
    from distributed import LocalCluster

    print_header("One-thread workers", "Seconds", "Times as fast")
    bench, seconds = Bench("resnet18-flowers", work), []
    command = bench.our_command(work / "cluster.xml", "default", IMAGES)
    for workers in 1, 2:
        with LocalCluster(
            n_workers=workers, threads_per_worker=1, dashboard_address=None
        ) as cluster:
            flags = ["--threads", 1, "--scheduler", cluster.scheduler_address]
            seconds.append(cost_of([*command, *flags]).seconds)
        print_row(workers, f"{seconds[-1]:.1f}", f"{seconds[0] / seconds[-1]:.2f}")


TABLES = {"time": beside_nncf, "memory": large_pictures, "cluster": on_a_cluster}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    for table in args.tables:
        TABLES[table](args.work)


if __name__ == "__main__":
    main()
