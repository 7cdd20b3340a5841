"""Saying what a folder holds, for a message about a layout that cannot be read."""

import itertools
import os
from collections import Counter
from pathlib import Path

from ...io.paths import Listing, is_image
from .label_signs import holds_labels, is_empty_coco, is_prediction

_FOLDERS_SEARCHED = 200
_FOLDERS_SHOWN = 8


def survey(root: Path, listing: Listing) -> str:
    """Return a sentence on the files below `root`, folder by folder. Those with labels come first."""
    listing = listing.forgiving()
    with_labels = []
    others = []
    for folder in itertools.islice(listing.tree(str(root)), _FOLDERS_SEARCHED):
        place = os.path.relpath(folder, root)
        names = sorted(listing.files(folder))
        if not names or any(map(is_prediction, place.split(os.sep))):
            continue
        kinds = Counter("image" if is_image(name) else os.path.splitext(name)[1] or "other" for name in names)
        counts = ", ".join(
            f"{count:,} {kind} file{'s' * (count > 1)}" for kind, count in kinds.most_common(3)
        )
        texts = [name for name in names if not is_image(name)][:5]
        example = next((name for name in texts if holds_labels(os.path.join(folder, name))), None)
        if example:
            with_labels.append(f"{place}{os.sep} ({counts}; {example} looks like labels)")
        elif empty := next((name for name in texts if is_empty_coco(os.path.join(folder, name))), None):
            with_labels.append(f"{place}{os.sep} ({counts}; {empty} is a COCO file that lists no images)")
        else:
            others.append(f"{place}{os.sep} ({counts})")
    found = with_labels + others
    if not found:
        return f"{root} holds no files."
    more = " and more" if len(found) > _FOLDERS_SHOWN else ""
    return f"Found in {root}: {', '.join(found[:_FOLDERS_SHOWN])}{more}."
