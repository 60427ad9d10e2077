import numpy as np

def add_energies(
    x: np.ndarray, gradient: np.ndarray, all: np.ndarray, live: np.ndarray, /
) -> None: ...
def add_clipping_costs(
    x: np.ndarray, gradient: np.ndarray, first_rung: int, curves: np.ndarray, /
) -> None: ...
