"""Oriented rectangles. All of this needs pixels: an angle means nothing in fractions of an image."""

import cv2
import numpy as np
from numpy.typing import NDArray

from .geometry import Coordinates, Polygons, box_corners, extents

_PAIRS = np.array([[0, 1], [1, 2], [2, 3], [3, 0], [0, 2], [1, 3]])  # any side of four points' convex hull
_NOISE = 1e-5  # radians: an angle this close to the top of its range wraps to the bottom
_HALF_PI = np.nextafter(np.float32(np.pi / 2), np.float32(0))  # float32's own pi / 2 lies outside the range


def _axes(angles: NDArray[np.floating]) -> Coordinates:
    """Return (..., 2, 2) rows: the unit vectors along and across each angle."""
    cos = np.cos(angles)
    sin = np.sin(angles)
    return np.stack([cos, sin, -sin, cos], axis=-1).reshape(*angles.shape, 2, 2)


def smallest_rectangle(points: NDArray[np.floating]) -> NDArray[np.float32]:
    """Return the (4, 2) corners of the smallest rectangle, at any angle, around (P, 2) `points`."""
    return np.asarray(cv2.boxPoints(cv2.minAreaRect(points.astype(np.float32))), np.float32)


def fit_rectangles(corners: Coordinates) -> Coordinates:
    """Return the smallest rectangle around each set of (N, 4, 2) corners, as canonical (N, 5) xywhr.

    `w >= h`, and r is the long side's angle in [-pi/2, pi/2), clockwise on screen; a square's is in
    [-pi/4, pi/4).
    """
    corners = corners.astype(np.float64)
    # The smallest rectangle has a side along a side of the hull, so each of those directions is tried.
    hull_sides = corners[:, _PAIRS[:, 1]] - corners[:, _PAIRS[:, 0]]
    tried_angles = np.arctan2(hull_sides[..., 1], hull_sides[..., 0])  # (N, 6)
    turned = corners[:, None] @ _axes(tried_angles).swapaxes(-1, -2)  # (N, 6, 4, 2)
    low = turned.min(axis=2)
    high = turned.max(axis=2)
    tried_sizes = high - low

    rows = np.arange(len(corners))
    best = tried_sizes.prod(axis=2).argmin(axis=1)
    angles = tried_angles[rows, best]
    w, h = tried_sizes[rows, best].T
    turned_centres = (low + high)[rows, best] / 2
    centres = (turned_centres[:, None] @ _axes(angles))[:, 0]
    return np.column_stack([centres, np.maximum(w, h), np.minimum(w, h), _canonical_angles(angles, w, h)])


def _canonical_angles(
    angles: NDArray[np.float64], w: NDArray[np.float64], h: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the angle of each rectangle's long side within its range, given the angle of its side `w`."""
    is_square = np.abs(w - h) <= 1e-4 * w
    period = np.where(is_square, np.pi / 2, np.pi)
    half_period = period / 2
    of_long_side = np.where(h > w, angles + np.pi / 2, angles)
    wrapped = (of_long_side + half_period + _NOISE) % period - half_period - _NOISE
    return np.clip(wrapped, np.maximum(-half_period, -_HALF_PI), _HALF_PI)


def rectangle_corners(xywhr: Coordinates) -> Coordinates:
    """Return the (N, 4, 2) corners of (N, 5) rectangles."""
    half_sizes = xywhr[:, 2:4] / 2
    upright = box_corners(np.concatenate([-half_sizes, half_sizes], axis=1))
    return upright @ _axes(xywhr[:, 4]) + xywhr[:, None, :2]


def turn_boxes(boxes: Coordinates, degrees: NDArray[np.floating]) -> Coordinates:
    """Return the (N, 4, 2) corners of (N, 4) xyxy `boxes`, each turned clockwise about its centre."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    sizes = boxes[:, 2:] - boxes[:, :2]
    return rectangle_corners(np.column_stack([centres, sizes, np.radians(degrees)]))


def enclose(polygons: Polygons, angles: NDArray[np.floating]) -> Coordinates:
    """Return the (N, 4, 2) corners of the rectangle at each angle that just encloses each polygon."""
    axes = _axes(angles)
    turned_points = (axes[polygons.owners] @ polygons.values[..., None])[..., 0]
    turned_boxes = extents(polygons.holding(turned_points))
    return box_corners(turned_boxes) @ axes
