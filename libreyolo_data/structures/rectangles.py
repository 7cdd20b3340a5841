"""Oriented rectangles. All of this needs pixels: an angle means nothing in fractions of an image."""

import numpy as np

from .geometry import Polygons, box_corners, extents

_PAIRS = np.array([[0, 1], [1, 2], [2, 3], [3, 0], [0, 2], [1, 3]])  # any side of four points' convex hull
_NOISE = 1e-5  # radians: an angle this close to the top of its range wraps to the bottom
_HALF_PI = np.nextafter(np.float32(np.pi / 2), np.float32(0))  # float32's own pi / 2 lies outside the range


def _axes(angles: np.ndarray) -> np.ndarray:
    """Return (..., 2, 2) rows: the unit vectors along and across each angle."""
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([cos, sin, -sin, cos], axis=-1).reshape(*angles.shape, 2, 2)


def fit_rectangles(corners: np.ndarray) -> np.ndarray:
    """Return the smallest rectangle around each set of (N, 4, 2) corners, as canonical (N, 5) xywhr.

    `w >= h`, and r is the long side's angle in [-pi/2, pi/2), clockwise on screen; a square's is in
    [-pi/4, pi/4).
    """
    corners = corners.astype(np.float64)
    sides = corners[:, _PAIRS[:, 1]] - corners[:, _PAIRS[:, 0]]
    angles = np.arctan2(sides[..., 1], sides[..., 0])
    along = corners[:, None] @ _axes(angles).swapaxes(-1, -2)  # (N, 6, 4, 2)
    low, high = along.min(axis=2), along.max(axis=2)
    best = np.arange(len(corners)), (high - low).prod(axis=2).argmin(axis=1)
    angle, (w, h) = angles[best], (high - low)[best].T
    centres = (((low + high)[best] / 2)[:, None] @ _axes(angle))[:, 0]
    period = np.where(np.abs(w - h) <= 1e-4 * w, np.pi / 2, np.pi)
    angle = (angle + (h > w) * np.pi / 2 + period / 2 + _NOISE) % period - period / 2 - _NOISE
    angle = np.clip(angle, np.maximum(-period / 2, -_HALF_PI), _HALF_PI)
    return np.column_stack([centres, np.maximum(w, h), np.minimum(w, h), angle])


def rectangle_corners(xywhr: np.ndarray) -> np.ndarray:
    """Return the (N, 4, 2) corners of (N, 5) rectangles."""
    upright = box_corners(np.concatenate([-xywhr[:, 2:4], xywhr[:, 2:4]], axis=1) / 2)
    return upright @ _axes(xywhr[:, 4]) + xywhr[:, None, :2]


def turn_boxes(boxes: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return the (N, 4, 2) corners of (N, 4) xyxy `boxes`, each turned clockwise about its centre."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return rectangle_corners(np.column_stack([centres, boxes[:, 2:] - boxes[:, :2], np.radians(degrees)]))


def enclose(polygons: Polygons, angles: np.ndarray) -> np.ndarray:
    """Return the (N, 4, 2) corners of the rectangle at each angle that just encloses each polygon."""
    axes = _axes(angles)
    along = (axes[polygons.owners] @ polygons.values[..., None])[..., 0]
    return box_corners(extents(polygons.holding(along))) @ axes
