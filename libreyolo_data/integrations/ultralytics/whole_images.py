"""Having a validator that runs on tiles score whole images, with its own metrics."""

from typing import Any

from ...errors import ConfigError
from ..mixins import add_mixin
from .whole_maps import WholeClassMaps, WholeDepthMaps
from .whole_objects import WholeMasks, WholeObjects

_MIXINS: dict[str, type] = {
    "detect": WholeObjects,
    "pose": WholeObjects,
    "obb": WholeObjects,
    "segment": WholeMasks,
    "semantic": WholeClassMaps,
    "depth": WholeDepthMaps,
}
_OUTPUTS_OF_EACH_IMAGE = ("save_json", "save_txt", "visualize")


def score_whole_images(validator: Any) -> None:
    """Put the task's mixin on `validator`, whose loader has the tiles of a `scored_set`."""
    add_mixin(validator, _MIXINS[validator.args.task])


def refuse_outputs_of_tiles(args: Any) -> None:
    """Raise if the validator is asked for files that it could write only for tiles."""
    for name in _OUTPUTS_OF_EACH_IMAGE:
        if getattr(args, name):
            raise ConfigError(
                f"{name}=True is not supported when the scored split is tiled. Leave it out. "
                "lyd.Evaluator returns and saves the objects that a model finds in whole images."
            )
