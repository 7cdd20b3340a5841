"""A script for one of two gloo ranks, which writes down what the evaluator tells it."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DistributedSampler, Subset

import libreyolo_data as lyd

from .aerial import crowded, dataset_of
from .scenes import batches, perfect, predictions_for

rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", Path("meeting").absolute().as_uri(), rank=rank, world_size=2)
document = json.loads(Path("val.json").read_text())
results = json.loads(Path("given.json").read_text())
dataset = lyd.load("data.yaml", split="val")
evaluator = lyd.Evaluator(dataset)
seen = {}


def add(own_batches, given):
    for batch in own_batches:
        evaluator.add(batch, predictions_for(batch, document, given))


with torch.inference_mode():
    add(batches(dataset), results)
    seen["shared out"] = evaluator.compute()
evaluator.save("saved.json")
seen["saved"] = json.loads(Path("saved.json").read_text())

evaluator.reset()
add(batches(dataset, sampler=DistributedSampler(dataset)), results)
seen["padded"] = evaluator.compute()

evaluator.reset()
add(batches(dataset, distributed=False) if rank == 0 else [], [])
seen["nothing found"] = evaluator.compute()["mAP"]
add(batches(dataset, distributed=False) if rank == 1 else [], results)
seen["next epoch on the other rank"] = evaluator.compute()

evaluator.reset()
add(batches(dataset, distributed=False) if rank == 1 else [], results)
seen["one rank idle"] = evaluator.compute()

tiles = dataset_of("detect", crowded(np.random.default_rng(0), "detect")).tiled(256)
tile_evaluator = lyd.Evaluator(tiles)
for batch in batches(tiles, 256, sampler=DistributedSampler(tiles)):
    tile_evaluator.add(batch, perfect(batch))
seen["tiles of one image"] = tile_evaluator.compute()["mAP"]

if rank == 0:
    evaluator = lyd.Evaluator(Subset(dataset, range(len(dataset))), distributed=False)
    add(batches(dataset, distributed=False), results)
    seen["alone"] = evaluator.compute()

Path(f"{rank}.json").write_text(json.dumps(seen))
torch.distributed.destroy_process_group()
