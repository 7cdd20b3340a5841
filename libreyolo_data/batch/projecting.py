"""Moving points by a batch's matrices."""

from torch import Tensor


def project(points: Tensor, matrices: Tensor) -> Tensor:
    """Return (..., 2) `points` moved by (..., 3, 3) `matrices`."""
    # No matmul: autocast would run it in half precision.
    moved = (matrices[..., :2] * points.float().unsqueeze(-2)).sum(-1) + matrices[..., 2]
    return moved[..., :2] / moved[..., 2:]
