"""Any format, in any container, through any chain of views: labels lie on their pixels, and score 1.

Each seed draws one chain. `LIBREYOLO_DATA_CHAINS=500` runs that many seeds.
"""

import os
import shutil
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch.utils.data import Subset

import libreyolo_data as lyd
from libreyolo_data.errors import ConfigError

from .formats.exporters import CHANNEL_OF, HEIGHT, READERS, WIDTH, Photo
from .helpers import extent
from .io.web_server import serving

SEEDS = range(int(os.environ.get("LIBREYOLO_DATA_CHAINS", "60")))
ARCHIVES = {"zip": "zip", "tar": "tar", "tar.gz": "gztar"}
CONTAINERS = ["folder", "url", *ARCHIVES]
PHOTOS = 5  # in a split
LONGEST_SIDE = 40  # of a rectangle


def draw_photos(rng, colours):
    """Return photos of each colour in turn. All sources use the same file names."""
    photos = []
    for number in range(PHOTOS):
        sides = rng.integers(10, LONGEST_SIDE, 2)
        start = rng.integers(2, (WIDTH, HEIGHT) - sides)
        box = (*start.tolist(), *(start + sides).tolist())
        colour = colours[number % len(colours)]
        photos.append(Photo(f"p {number}.jpg", box, colour, is_turned=rng.random() < 0.2))
    return photos


class Chain:
    """A dataset, and what the steps that made it should have done to each colour's class."""

    def __init__(self, seed, folder, url):
        self.rng = np.random.default_rng(seed)
        self.folder = folder
        self.url = url
        self.sources = 0
        self.name_of = {colour: colour for colour in CHANNEL_OF}  # a dropped colour has none
        self.tile = None
        self.overlap = None
        self.dataset = self.open(list(READERS))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def open(self, readers):
        name = self.pick(readers)
        container = self.pick(CONTAINERS)
        split = self.pick(["train", "val"])
        print(f"open {split} of {name} in a {container}")
        reader = READERS[name]
        has_classes = name != "instance_masks"
        colours = list(CHANNEL_OF) if has_classes else ["red"]
        self.sources += 1
        root = self.folder / f"set{self.sources}"
        reader.write(root, train=draw_photos(self.rng, colours), val=draw_photos(self.rng, colours))

        source = f"{self.url}/{root.name}" if container == "url" else root
        if container in ARCHIVES:
            source = shutil.make_archive(str(root), ARCHIVES[container], root)
            shutil.rmtree(root)
        dataset = lyd.load(source, reader.task, split)
        assert len(dataset) == PHOTOS
        return dataset if has_classes else dataset.remap(rename={"object": "red"}, order=list(CHANNEL_OF))

    def merge(self):
        other = self.dataset
        if self.rng.random() < 0.85:
            other = self.open([name for name, reader in READERS.items() if reader.task == self.dataset.task])
            dropped = [colour for colour in CHANNEL_OF if colour not in self.name_of]
            other = other.remap(drop=dropped, rename=self.name_of)
            if self.tile:
                other = other.tiled(self.tile, self.overlap)
        pair = self.pick([(self.dataset, other), (other, self.dataset)])
        merged = lyd.merge(*pair, complete=self.dataset.task == "semantic")  # or its background is ignored
        assert len(merged) == len(self.dataset) + len(other)
        self.dataset = merged

    def filter(self):
        # An image keeps all of its tiles or none, since no model finds what it is not shown.
        is_kept = defaultdict(lambda: self.rng.random() < 0.7, {self.dataset.files[0]: True})
        filtered = self.dataset.filter(lambda labels: is_kept[labels["file"]])
        assert list(filtered.files) == [file for file in self.dataset.files if is_kept[file]]
        self.dataset = filtered

    def remap(self):
        """Drop a class at times, and give the others new names and ids, which may swap or fuse them."""
        names = sorted(set(self.name_of.values()))
        can_drop = len(names) > 1 and self.dataset.task != "classify"  # which could leave no image
        dropped = [self.pick(names)] if can_drop and self.rng.random() < 0.3 else []
        rename = {name: self.pick(["red", "green", "blue"]) for name in names if name not in dropped}
        others = [name for name in self.dataset.names if name not in names]
        order = self.rng.permutation(sorted({*rename.values(), *others, "unused"})).tolist()
        print(f"drop {dropped}, rename {rename}, order {order}")
        self.dataset = self.dataset.remap(drop=dropped, rename=rename, order=order)
        self.name_of = {colour: rename[name] for colour, name in self.name_of.items() if name in rename}

    def split(self):
        group = self.pick(["variants", "none"])
        try:
            parts = lyd.split(self.dataset, 0.5, seed=int(self.rng.integers(100)), group=group)
        except ConfigError as error:
            assert "too few" in str(error) or "gets no image" in str(error)
            return
        train, val = (set(part.files) for part in parts.values())
        assert train | val == set(self.dataset.files) and not train & val
        self.dataset = self.pick(list(parts.values()))

    def tiled(self):
        if self.tile or self.dataset.task == "classify":
            return
        self.tile = tuple(self.rng.integers(24, HEIGHT + 1, 2).tolist())
        self.overlap = self.pick([0, 0.2, 0.5])
        print(f"tiles of {self.tile} with an overlap of {self.overlap}")
        self.dataset = self.dataset.tiled(self.tile, self.overlap)

    def seen_in(self, image):
        """Return the class id and the (H, W) mask of each rectangle in a uint8 (3, H, W) image."""
        is_bright = np.asarray(image) > 128
        masks = [(name, is_bright[CHANNEL_OF[colour]]) for colour, name in self.name_of.items()]
        return [(self.dataset.names.index(name), mask) for name, mask in masks if mask.any()]


def may_be_a_sliver(mask):
    """Whether a tile's edge cuts a rectangle down to so little that its label may be dropped."""
    is_cut = mask[[0, -1]].any() or mask[:, [0, -1]].any()
    return is_cut and mask.sum() < LONGEST_SIDE**2 / 10


def assert_on_its_pixels(chain, image, target):
    seen = chain.seen_in(image)
    labels = [label for label, _ in seen]
    if chain.dataset.task == "classify":
        assert [target] == labels
    elif chain.dataset.task == "semantic":
        expected = np.where(
            (np.asarray(image) > 128).any(axis=0), 255, chain.dataset.names.index("background")
        )
        for label, mask in seen:
            expected[mask] = label
        assert np.array_equal(target, expected)
    elif chain.tile and not len(target["labels"]):
        assert all(may_be_a_sliver(mask) for _, mask in seen)
    else:
        assert target["labels"].tolist() == labels
        assert np.allclose(
            target["boxes"], np.reshape([extent(mask) for _, mask in seen], (-1, 4)), atol=0.01
        )


def batches_in_two_subsets(chain):
    rows = chain.rng.permutation(len(chain.dataset))
    for part in np.array_split(rows, min(len(rows), 2)):
        options = {"augment": False, "shuffle": False, "workers": 0, "dtype": torch.uint8}
        yield from lyd.Loader(Subset(chain.dataset, part), 16, chain.tile or (HEIGHT, WIDTH), **options)


def target_of(batch, sample):
    if batch.schema.task == "classify":
        return int(batch.labels[sample])
    if batch.schema.task == "semantic":
        return batch.masks[sample]
    own = batch.batch_index == sample
    return {"labels": batch.labels[own], "boxes": batch.boxes[own]}


def detect(chain, image):
    """Stand in for a perfect detector, which sees only the pixels."""
    seen = chain.seen_in(image)
    boxes = [extent(mask) for _, mask in seen]
    return {"boxes": boxes, "labels": [label for label, _ in seen], "scores": [1] * len(seen)}


@pytest.mark.filterwarnings("error:.*never added")
@pytest.mark.parametrize("seed", SEEDS)
def test_labels_lie_on_their_pixels_and_a_perfect_detector_scores_one(seed, tmp_path):
    with serving(tmp_path) as server:
        chain = Chain(seed, tmp_path, server.url)
        for _ in range(chain.rng.integers(1, 6)):
            step = chain.pick([chain.merge, chain.filter, chain.remap, chain.split, chain.tiled])
            print(step.__name__)  # pytest shows the chain of a seed that fails
            step()
        dataset = chain.dataset
        for row in chain.rng.permutation(len(dataset))[:20]:
            assert_on_its_pixels(chain, *dataset[row])
        batches = list(batches_in_two_subsets(chain))
        evaluator = lyd.Evaluator(dataset) if dataset.task == "detect" else None

    for batch in batches:
        for sample, image in enumerate(batch.images):
            assert_on_its_pixels(chain, image, target_of(batch, sample))
    if evaluator is not None:
        for batch in batches:
            evaluator.add(batch, [detect(chain, image) for image in batch.images])
        has_objects = any(len(batch.labels) for batch in batches)
        assert evaluator.compute()["mAP"] == pytest.approx(1 if has_objects else -1)
