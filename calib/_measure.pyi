import numpy as np

def add_energies(
    x: np.ndarray, gradient: np.ndarray, all: np.ndarray, live: np.ndarray, /
) -> None: ...
def add_clipping_costs(
    x: np.ndarray, gradient: np.ndarray, first_rung: int, curves: np.ndarray, /
) -> None: ...
def gather(x: np.ndarray, runs: np.ndarray, stride: int, patches: np.ndarray, /) -> None: ...
def gather_places(
    x: np.ndarray, places: np.ndarray, weight: float, patches: np.ndarray, /
) -> None: ...
def scatter(patches: np.ndarray, runs: np.ndarray, stride: int, x: np.ndarray, /) -> None: ...
def add_depthwise_gradient(
    gradient: np.ndarray, weights: np.ndarray, runs: np.ndarray, stride: int, result: np.ndarray, /
) -> None: ...
def add_depthwise_sums(
    x: np.ndarray, gradient: np.ndarray, runs: np.ndarray, stride: int, sums: np.ndarray, /
) -> None: ...
def add_max_pool_gradient(
    x: np.ndarray,
    y: np.ndarray,
    gradient: np.ndarray,
    runs: np.ndarray,
    stride: int,
    result: np.ndarray,
    /,
) -> None: ...
def add_powers(x: np.ndarray, sums: np.ndarray, /) -> None: ...
def widen_ends(x: np.ndarray, ends: np.ndarray, /) -> None: ...
def felt_in_sum(x: np.ndarray, other: np.ndarray, felt: np.ndarray, /) -> None: ...
def felt_in_levelling(
    x: np.ndarray,
    gradient: np.ndarray,
    low: float,
    high: float,
    slopes: np.ndarray,
    per_unit: float,
    felt: np.ndarray,
    /,
) -> None: ...
def add_signed_rows(
    x: np.ndarray, rows: np.ndarray, signs: np.ndarray, sketch: np.ndarray, /
) -> None: ...
def add_shifted_rows(table: np.ndarray, starts: np.ndarray, sums: np.ndarray, /) -> None: ...
def add_shifted_rows_to_doubles(
    table: np.ndarray, starts: np.ndarray, sums: np.ndarray, /
) -> None: ...
def tally_rounding(
    x: np.ndarray,
    floor: float,
    centres: np.ndarray,
    steps: np.ndarray,
    zero_point: int,
    codes: int,
    errors: np.ndarray,
    ends: np.ndarray,
    counts: np.ndarray,
    /,
) -> tuple[float, float, int]: ...
