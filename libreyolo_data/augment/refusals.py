"""Which kinds of change to an image a schema's targets cannot follow, and why.

Recipes, torchvision's transforms and kornia's modules each say what kind of change a step makes. Whether
the targets can follow that change is decided only here.
"""

from enum import Enum, auto

from ..structures.index import Schema, Skeleton
from ..structures.maps import MapKind

RGB = 3  # images with this many channels are taken to be red, green and blue
PADS_WITH_COPIES = "would pad with unlabelled copies of objects"
_NO_FLIP_IDX = "the dataset has no `flip_idx`"


class Change(Enum):
    """A kind of change that only some targets, or some images, can follow."""

    MIRRORING = auto()
    PERSPECTIVE = auto()
    UNTRACKED = auto()  # pixels are moved or replaced, and no target is moved with them
    BLENDING = auto()  # two images show through each other
    TILING = auto()  # several images lie side by side
    PASTING = auto()  # instances of another image are laid on top
    CLEAR_CUTTING = auto()  # a rectangle of another image is laid on top, with its targets
    CROP_BY_BOXES = auto()
    CROP_BY_CLASSES = auto()
    REFLECTED_PADDING = auto()  # the padding shows parts of the image again
    NONZERO_PADDING = auto()
    RECOLOURING = auto()  # the channels are mixed or exchanged as red, green and blue


def why_refused(change: Change, schema: Schema) -> str | None:
    """Return why the targets of `schema` cannot follow `change`, as a clause; None if they can."""
    kind = schema.kind
    maps = schema.maps
    has_class_map = bool(maps) and maps[0].field == "masks"
    match change:
        case Change.MIRRORING if not _can_mirror(schema.skeleton):
            return _NO_FLIP_IDX
        case Change.PERSPECTIVE if not all(_can_take_perspective(map_kind) for map_kind in maps):
            return "it turns each normal differently"
        case Change.UNTRACKED if not kind.is_whole_image:
            return "it suits only a label for the whole image"
        case Change.BLENDING if maps:
            return "a pixel would have two targets"
        case Change.TILING if kind.is_whole_image or kind.is_segment:
            return "the labels of its tiles cannot be joined"
        case Change.PASTING if not kind.has_masks:
            return "it needs instance masks"
        case Change.CLEAR_CUTTING if not (kind.has_boxes or has_class_map):
            return "it needs boxes or a class map"
        case Change.CROP_BY_BOXES if not kind.has_boxes:
            return "it needs boxes"
        case Change.CROP_BY_CLASSES if not has_class_map:
            return "it needs a class map"
        case Change.REFLECTED_PADDING if not maps:
            return f"it {PADS_WITH_COPIES}"
        case Change.NONZERO_PADDING if any(map_kind.is_image for map_kind in maps):
            return "the clean image can only be padded with 0"
        case Change.RECOLOURING if schema.channels != RGB:
            return f"it needs RGB images, and the dataset has `channels: {schema.channels}`"
    return None


# A user's own transform shows that it mirrors or tilts an image only once it has drawn its matrix.
# The next two are for that moment.


def check_mirroring(skeleton: Skeleton) -> None:
    """Raise unless keypoints of this skeleton can be mirrored."""
    if not _can_mirror(skeleton):
        raise ValueError(f"A transform mirrors the image, but {_NO_FLIP_IDX} to swap left and right.")


def check_perspective(kind: MapKind) -> None:
    """Raise unless a map of this kind can follow a perspective warp."""
    if not _can_take_perspective(kind):
        raise ValueError("Normals cannot follow a perspective warp, which turns each of them differently.")


def _can_mirror(skeleton: Skeleton | None) -> bool:
    return skeleton is None or bool(skeleton.flip_idx)


def _can_take_perspective(kind: MapKind) -> bool:
    return not kind.is_vectors
