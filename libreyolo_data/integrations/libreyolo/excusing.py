"""Having a validator score without the predictions that lie where their class is unlabelled."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...evaluation.records import Detections
from ...evaluation.unlabelled import is_excused
from ...index_ops.classes import select
from ...reading.sizes import image_sizes
from ...structures.columns import Ragged
from ...structures.index import Index
from ..mixins import add_mixin
from .results import Record, StockValidator, from_oriented, from_results, rows_of_ids


def excuse_unlabelled(validator: Any, index: Index, is_joined: bool) -> None:
    """Put the task's mixin on `validator`, whose data is a copy with the samples of `index`, in their order.

    Args:
        is_joined: A later mixin joins the tiles, so the predictions come by the rows of whole images.
    """
    add_mixin(validator, _MIXINS[index.schema.task])
    validator._with_regions = index.tiling.whole if is_joined and index.tiling else index
    validator._is_joined = is_joined


class _Excusing(StockValidator):
    _with_regions: Index
    _is_joined: bool

    def _rows_of(self, records: Sequence[Record], image_ids: Iterable[int]) -> list[int]:
        """Return the sample of each prediction. A joined oriented box is listed under its image and a cluster."""
        if self._is_joined:
            return [int(np.ravel(record["image_id"])[0]) for record in records]
        row_of_id = rows_of_ids(self.config, self._with_regions, image_ids)
        return [row_of_id[record["image_id"]] for record in records]

    def _kept(self, records: Sequence[Record], rows: list[int], found: Detections) -> list[Record]:
        """Return the `records` that are scored, given them as a table of class ids too."""
        index = select(self._with_regions, None, single_cls=bool(self.config.single_cls))
        order = np.argsort(rows, kind="stable")
        by_sample = Ragged.grouped(found.take(order), np.sort(rows), len(index))
        crowds = index.schema.kind.has_corners  # the other validators have COCO's rule for them
        is_kept = np.empty(len(rows), bool)
        is_kept[order] = ~is_excused(index, np.arange(len(index)), image_sizes(index), by_sample, crowds)
        return list(itertools.compress(records, is_kept))

    def _kept_results(
        self, results: list[Record], coco: Any, category_ids: Mapping[int, int] | None
    ) -> list[Record]:
        if not results:
            return results
        label_of = {category: label for label, category in (category_ids or {}).items()}
        found = from_results(results)
        labels = [label_of.get(category, category) for category in found.labels.tolist()]
        return self._kept(results, self._rows_of(results, coco.imgs), found.replace(labels=np.array(labels)))


class _ExcusingCoco(_Excusing):
    def _compute_metrics(self) -> Any:
        for evaluator in filter(None, (self.coco_evaluator, getattr(self, "mask_evaluator", None))):
            evaluator.results = self._kept_results(
                evaluator.results, evaluator.coco_gt, evaluator.label_to_category_id
            )
        return super()._compute_metrics()


class _ExcusingPoses(_Excusing):
    def _evaluate_oks_ap(self) -> dict[str, float]:
        category_ids = dict(enumerate(self._category_ids))
        self._predictions: list[Record] = self._kept_results(self._predictions, self._coco_gt, category_ids)
        return super()._evaluate_oks_ap()


class _ExcusingOrientedBoxes(_Excusing):
    def _compute_metrics(self) -> Any:
        by_class = self._predictions_by_class
        records = [record | {"label": label} for label, own in by_class.items() for record in own]
        if records:
            for own in by_class.values():
                own.clear()
            for record in self._kept(
                records, self._rows_of(records, self._gt_by_image), from_oriented(records)
            ):
                by_class[record["label"]].append(record)
        return super()._compute_metrics()


_MIXINS: dict[str, type] = {
    "detect": _ExcusingCoco,
    "segment": _ExcusingCoco,
    "pose": _ExcusingPoses,
    "obb": _ExcusingOrientedBoxes,
}
