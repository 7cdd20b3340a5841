"""Decoded samples keep the keys that the first release stored them under."""

import pytest

import libreyolo_data as lyd
from libreyolo_data.io.stores import LocalStore
from libreyolo_data.loader.cache.keys import first_release_key, sample_key
from libreyolo_data.structures.index import Files

# As the first release computed them, for the same index.
KEYS = {
    "detect": "c0c72f01ff7a45be129efcf89dd8955f",
    "semantic": "e1412aeb92a85658309b1b918e7cc209",
    "panoptic": "b304cce7ec35f1643449ebf2a6d5421c",
    "restore": "714878b820dedfda3fbe639d1285e55f",
    "depth": "b2f01cd50360af9c1536e8037e490c0c",
    "normals": "4079da890a429a3eee45e78511d1b59c",
    "edges": "38798e2073efdaab144649033520a814",
}


class Unchanging(LocalStore):
    def version(self, path):
        return 1, 2, 3, 4


def at_one_path(files):
    if files is None:
        return None
    return Files.at(["/data/a.png" if path else "" for path in files.paths], Unchanging())


@pytest.mark.parametrize("task", KEYS)
def test_a_sample_is_looked_up_under_its_released_key(tmp_path, task):
    index = lyd.load(lyd.make_dataset(tmp_path / "set", task, train=1, val=1, size=64), task).index
    index = index.replace(**{name: at_one_path(getattr(index, name)) for name in ("images", "maps", "masks")})
    if task == "panoptic":  # the generated shapes' edges may move by a pixel from one release to the next
        objects = index.objects.values
        blanked = objects.replace(boxes=objects.boxes * 0, areas=objects.areas * 0)
        index = index.replace(objects=index.objects.holding(blanked))
    assert bytes.fromhex(KEYS[task]) in (sample_key(index, 0), first_release_key(index, 0))
