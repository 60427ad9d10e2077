"""Float products of matrices."""

import math
from collections.abc import Sequence

import numpy as np

from .operands import FloatCall, FloatRule
from .strided import Strided, product, reduce


def matmul(a: Strided, b: Strided) -> Strided:
    if a.ndim == 1:
        return matmul(a.reshape(1, -1), b).viewed(lambda y: y.squeeze(-min(b.ndim, 2)))
    if b.ndim == 1:
        return matmul(a, b.reshape(-1, 1)).viewed(lambda y: y.squeeze(-1))
    if a.shape[-1] != b.shape[-2]:
        raise ValueError("its factors are not matrices that fit")
    if b.ndim == 2 < a.ndim:  # as one tall matrix, so that `b` is fetched less often
        return matmul(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], -1)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = (x.broadcast_to(batch + x.shape[-2:]) for x in (a, b))
    return product(left, right, b.shape[-1:])


def _gemm(call: FloatCall) -> Strided:
    a, b = (
        call[i].swapaxes(-1, -2) if call.get(f"trans{n}") else call[i] for i, n in enumerate("AB")
    )

    def scaled(x: Strided, name: str) -> Strided:
        return x if call.get(name, 1) == 1 else x * call.get(name)

    y = scaled(matmul(a, b), "alpha")
    return y + scaled(call[2], "beta") if call.optional(2) else y


def _einsum(call: FloatCall) -> Strided:
    terms, arrow, result = call.get("equation").replace(" ", "").partition("->")
    names = terms.split(",")
    is_plain = all(name.isalpha() and len(set(name)) == len(name) for name in names)
    call.require(arrow and is_plain and len(names) == 2, "another equation than a product of two")
    pairs = (zip(name, x.shape, strict=True) for name, x in zip(names, call.all, strict=True))
    sizes = {letter: size for pair in pairs for letter, size in pair}
    left, right = names
    batch = [n for n in left if n in right and n in result]
    depth = [n for n in left if n in right and n not in result]
    rows, columns = ([n for n in a if n not in b and n in result] for a, b in (names, names[::-1]))

    def grouped(index: int, *groups: Sequence[str]) -> Strided:
        order = [names[index].index(n) for group in groups for n in group]
        summed = [axis for axis in range(call[index].ndim) if axis not in order]
        x = reduce("add", call[index], summed).transpose(order + summed)
        return x.reshape([math.prod(sizes[n] for n in group) for group in groups])

    y, made = (
        matmul(grouped(0, batch, rows, depth), grouped(1, batch, depth, columns)),
        batch + rows + columns,
    )
    return y.reshape([sizes[n] for n in made]).transpose([made.index(n) for n in result])


RULES: dict[str, FloatRule] = {
    "MatMul": lambda c: matmul(c[0], c[1]),
    "Gemm": _gemm,
    "Einsum": _einsum,
}
