"""Array type aliases, tolerances and numerical helpers that all metrics share."""

import math
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

_Value = TypeVar("_Value", covariant=True)

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Indices = NDArray[np.intp]

# One tied pair among twenty million cases changes the AUC by 5e-15. Smaller differences are rounding errors.
ZERO_TOLERANCE = 1e-15
UNIFORM_RANK_VARIANCE = 1 / 12  # variance of a normalized rank or placement value that is uniform on [0, 1]
_MAX_SINGLE_THREAD_BLAS_LENGTH = 2000


def compute_dot_product(a: Floats, b: Floats) -> Any:
    """Compute ``sum(a * b)`` over the last axis. Unlike BLAS, einsum rounds identically for any thread count."""
    if a.ndim == 1 and len(a) <= _MAX_SINGLE_THREAD_BLAS_LENGTH:
        return a.dot(b)  # a fifth of the call overhead of einsum
    return np.einsum("...i,...i->...", a, b)


def get_count_dtype(max_count: float) -> type[np.signedinteger[Any]]:
    """Select the type for a cumulative sum of counts, which is several times faster in integers than in floats."""
    return np.int32 if max_count < 2**31 else np.int64


def convert_to_optional_float(value: Any) -> float | None:
    """Convert `value` to a Python float, or to None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None


class PerClass(NamedTuple, Generic[_Value]):
    """A value for each class of a binary sample."""

    positive: _Value
    negative: _Value
