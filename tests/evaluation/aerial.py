"""Large, crowded images for tiles, and a detector with a real one's faults."""

import io

import numpy as np
import torch
from PIL import Image

import libreyolo_data as lyd

from .scenes import perfect

SIZE = np.array([700, 500])


def blank(size):
    file = io.BytesIO()
    Image.new("L", tuple(size)).save(file, "PNG")
    return file.getvalue()


def dataset_of(task, *records, size=SIZE):
    image = blank(size)
    records = [{"image": image} | record for record in records]
    return lyd.from_records(records, task, names=["car", "ship"], split="val")


def turned(points, centres, sides, angles):
    """(P, 2) points of a unit shape, stretched, turned and moved for each object."""
    x, y = (points * sides[:, None]).transpose(2, 0, 1)
    cos = np.cos(angles)[:, None]
    sin = np.sin(angles)[:, None]
    return np.stack([x * cos - y * sin, x * sin + y * cos], axis=2) + centres[:, None]


def crowded(rng, task, count=120):
    """Objects that overlap at random, of which some are long and thin, and some larger than a tile of 128 px."""
    sides = rng.uniform(10, 45, (count, 2))
    sides[:3] = rng.uniform(130, 250, (3, 2))
    sides[3:9] = rng.uniform([150, 6], [300, 12], (6, 2))
    reach = np.hypot(*sides.T)[:, None] / 2
    centres = rng.uniform(reach, SIZE - reach)
    angles = rng.uniform(0, np.pi, count)
    record = {"labels": rng.integers(0, 2, count)}
    if task == "obb":
        square = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
        return record | {"boxes": turned(square, centres, sides, angles)}
    if task == "segment":
        around = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        circle = np.column_stack([np.cos(around), np.sin(around)]) / 2
        return record | {"polygons": list(turned(circle, centres, sides, angles))}
    record["boxes"] = np.hstack([centres - sides / 2, centres + sides / 2])
    if task == "pose":
        record["keypoints"] = centres[:, None] + rng.uniform(-0.5, 0.5, (count, 5, 2)) * sides[:, None]
    return record


def noisy(rng, missed_pieces=0.02):
    """A detector of boxes that is a little off, misses some objects, and sees three that are not there."""

    def predict(batch):
        side = batch.images.shape[-1]
        predictions = []
        for exact in perfect(batch):
            boxes = exact["boxes"].numpy()
            is_cut = ((boxes < 1) | (boxes > side - 1)).any(axis=1)
            is_found = rng.random(len(boxes)) > np.where(is_cut, missed_pieces, 0.02)
            false = np.tile(rng.uniform(0, side - 20, (3, 2)), boxes.shape[1] // 2)
            false += [0, 0, 20, 20] if boxes.shape[1] == 4 else [0, 0, 20, 0, 20, 20, 0, 20]
            found = boxes[is_found] + rng.normal(0, 0.7, boxes[is_found].shape)
            scores = np.concatenate([rng.uniform(0.4, 1, len(found)), rng.uniform(0, 0.5, 3)])
            labels = torch.cat([exact["labels"][is_found], torch.tensor([0, 1, 0])])
            predictions.append({"boxes": np.vstack([found, false]), "scores": scores, "labels": labels})
        return predictions

    return predict
