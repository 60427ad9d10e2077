"""Rounds weights one column at a time, each making up for the errors of those before it."""

import numpy as np
import scipy.linalg

from .pair_rule import PAIR_LIMIT, WEIGHT_LIMIT

_BLOCK = 48


def damp(covariance: np.ndarray, patches: int) -> None:
    """Trust the correlations less where there are few patches for their number. In place."""
    variances = np.einsum("gkk->gk", covariance)
    share = np.clip(0.6 * variances.shape[1] / patches, 1e-3, 1)
    typical = variances.mean(axis=1, keepdims=True)
    variances += share * (variances + 0.1 * typical) + (typical == 0)
    covariance /= variances.mean(axis=1)[:, None, None]


def cholesky(covariance: np.ndarray) -> np.ndarray:
    """The lower factor of each group's matrix. Overwrites `covariance`."""
    if len(covariance) > 1:
        return np.linalg.cholesky(covariance)
    # numpy would work in float64: twice the time and three times the memory.
    return scipy.linalg.cholesky(covariance[0].T, overwrite_a=True, check_finite=False).T[None]


def round_with_feedback(
    targets: np.ndarray, factor: np.ndarray, pairs: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Integers q near `targets` [group, column, row], and each row's |factor^T (targets - q)|^2.

    That error is a sum of one square per column, and column j's involves only columns j and
    later. So going from the last column to the first, each square in turn is made smallest.
    """
    size = targets.shape[1]
    rounded_partners: list[list[int]] = [[] for _ in range(size)]
    for one, other in zip(*pairs, strict=True):
        rounded_partners[min(one, other)].append(max(one, other))
    codes, errors = np.empty_like(targets), np.empty_like(targets)
    cost = np.zeros_like(targets[:, 0])
    for end in range(size, 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        pivots = np.einsum("gkk->gk", factor)[:, start:end, None]
        gains = factor[:, start:, start:end].swapaxes(1, 2) / pivots
        wanted = targets[:, start:end] + gains[:, :, end - start :] @ errors[:, end:]
        for column in reversed(range(start, end)):
            at = column - start
            best = wanted[:, at]
            best += (gains[:, at, None, at + 1 : end - start] @ errors[:, column + 1 : end])[:, 0]
            code = np.rint(best, out=codes[:, column])
            for partner in rounded_partners[column]:
                np.minimum(code, PAIR_LIMIT - codes[:, partner], out=code)
                np.maximum(code, -PAIR_LIMIT - codes[:, partner], out=code)
            np.minimum(code, WEIGHT_LIMIT, out=code)
            np.maximum(code, -WEIGHT_LIMIT, out=code)
            np.subtract(targets[:, column], code, out=errors[:, column])
        cost += np.square((wanted - codes[:, start:end]) * pivots).sum(axis=1)
    return codes, cost
