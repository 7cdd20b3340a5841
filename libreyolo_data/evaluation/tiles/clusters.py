"""Splitting the objects of a large image into clusters that can be matched apart.

A trainer compares every prediction with every true object of its image. With thousands of both, that takes gigabytes.
"""

import numpy as np

from ...structures.geometry import box_areas, intersect
from ...structures.neighbours import Boxes, Rows, touching

_LEAST_IOU = 0.02  # of the boxes around two shapes that may match


def clusters_of(true_boxes: Boxes, found_boxes: Boxes) -> tuple[Rows, Rows]:
    """Return the cluster of each true and each predicted xyxy box. Two that may match have the same."""
    true_count = len(true_boxes)
    found_count = len(found_boxes)
    true_rows, found_rows = touching(
        true_boxes, np.zeros(true_count, np.int64), found_boxes, np.zeros(found_count, np.int64)
    )
    shared = box_areas(intersect(true_boxes[true_rows], found_boxes[found_rows]))
    unions = box_areas(true_boxes)[true_rows] + box_areas(found_boxes)[found_rows] - shared
    may_match = shared >= _LEAST_IOU * unions
    clusters = _components(true_rows[may_match], true_count + found_rows[may_match], true_count + found_count)
    return clusters[:true_count], clusters[true_count:]


def _components(first: Rows, second: Rows, count: int) -> Rows:
    """Return, for each of `count` nodes, the least node that the edges `first` to `second` connect it with."""
    least = np.arange(count)
    while (least[first] != least[second]).any():
        ends = least[first]
        other_ends = least[second]
        np.minimum.at(least, ends, other_ends)
        np.minimum.at(least, other_ends, ends)
        while (least[least] != least).any():
            least = least[least]
    return least
