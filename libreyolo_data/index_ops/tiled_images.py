"""The whole images behind a tiled index, when it is merged, split or checked."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import ConfigError
from ..structures.columns import concat, to_offsets
from ..structures.index import Index, Tiling


def whole_images(index: Index) -> Index:
    """Return the images that have a tile in `index`, each once. An index that is not tiled is returned as it is."""
    if index.tiling is None or index.whole_rows is None:
        return index
    return index.tiling.whole.take(np.unique(index.whole_rows))


def check_tiled_alike(indexes: Sequence[Index]) -> None:
    """Raise unless none of `indexes` is tiled, or all are, in the same way."""
    settings = {_settings(index.tiling) for index in indexes}
    if len(settings) > 1:
        raise ConfigError(
            f"These datasets are not tiled alike: {'; '.join(sorted(settings))}. "
            "Merge the datasets of whole images, and then tile the result."
        )


def _settings(tiling: Tiling | None) -> str:
    if tiling is None:
        return "whole images"
    return f"{tiling.size[0]}x{tiling.size[1]} with overlap={tiling.overlap} and empty={tiling.empty}"


def with_joined_tilings(merged: Index, indexes: Sequence[Index]) -> Index:
    """Return `merged`, which holds the rows of the tiled `indexes`, with the whole images of them all."""
    assert merged.whole_rows is not None
    tilings = [index.tiling for index in indexes if index.tiling is not None]
    whole = concat([tiling.whole for tiling in tilings])
    joined = replace(
        tilings[0],
        whole=whole.replace(schema=merged.schema, problems=merged.problems),
        objects=concat([tiling.objects for tiling in tilings]),
        counts=concat([tiling.counts for tiling in tilings]),
        cover=concat([tiling.cover for tiling in tilings]),
    )
    first_rows = to_offsets([len(tiling.whole) for tiling in tilings])[:-1]
    shifts = np.repeat(first_rows, [len(index) for index in indexes])
    return merged.replace(tiling=joined, whole_rows=merged.whole_rows + shifts)
