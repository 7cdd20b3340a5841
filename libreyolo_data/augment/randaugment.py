"""Drawing the operations of RandAugment (Cubuk et al., 2020)."""

from typing import NamedTuple

import numpy as np

from .picks import CUT, Picks
from .recipe import Augment

# The usual fourteen. A draw is a position in this list, so its order is part of what a seed means.
OPERATION_NAMES = (
    "identity",
    "shear_x",
    "shear_y",
    "translate_x",
    "translate_y",
    "rotate",
    "brightness",
    "saturation",
    "contrast",
    "sharpness",
    "posterise",
    "solarise",
    "autocontrast",
    "equalise",
)
_FULL_MAGNITUDE = 30


class Operation(NamedTuple):
    """One drawn operation."""

    name: str
    strength: float  # from -1 to 1


def draw_operations(recipe: Augment, picks: Picks, seed: int) -> dict[int, list[Operation]]:
    """Return the operations of each canvas that has any, in the order in which they apply."""
    if not recipe.randaugment:
        return {}
    strength = recipe.magnitude / _FULL_MAGNITUDE
    choices = [Operation(name, sign * strength) for name in OPERATION_NAMES for sign in (1, -1)]

    canvases = np.argsort(picks.samples, kind="stable")
    # A cut-out gets none, since a warp would move it away from its rectangle.
    canvases = canvases[picks.roles[canvases] != CUT]
    draws = np.random.default_rng(seed).integers(len(choices), size=(len(canvases), recipe.randaugment))

    operations = {}
    for canvas, numbers in zip(canvases.tolist(), draws.tolist()):
        operations[canvas] = [choices[number] for number in numbers]
    return operations
