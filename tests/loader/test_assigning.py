"""An option that is assigned to a loader reaches its batches, or is refused."""

import dataclasses
import pickle

import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.io.option_names import option_names

ASSIGNABLE = {"augment": False, "epochs": 3, "workers": 1}


def small_loader(dataset, **options):
    return lyd.Loader(dataset, batch_size=4, imgsz=32, **options)


def assert_same_batch(loader, expected):
    assert torch.equal(loader.batch_at(2, 0).images, expected.batch_at(2, 0).images)


@pytest.mark.parametrize("name", ASSIGNABLE)
def test_an_assigned_option_gives_the_batches_of_a_new_loader(shapes, name):
    loader = small_loader(shapes)
    setattr(loader, name, ASSIGNABLE[name])
    assert_same_batch(loader, small_loader(shapes, **{name: ASSIGNABLE[name]}))


def test_every_other_option_is_refused_by_a_copy_too(shapes):
    loader = small_loader(shapes)
    for each in (loader, pickle.loads(pickle.dumps(loader))):
        for name in set(option_names(lyd.Loader)) - set(ASSIGNABLE):
            with pytest.raises(AttributeError, match=f"Build a new Loader with {name}="):
                setattr(each, name, 2)
        assert_same_batch(each, small_loader(shapes))


def test_a_recipes_field_is_refused_and_the_advice_works(shapes):
    loader = small_loader(shapes)
    with pytest.raises(AttributeError, match=r"dataclasses.replace\(loader.augment, mosaic="):
        loader.mosaic = 0
    loader.augment = dataclasses.replace(loader.augment, mosaic=0)
    assert_same_batch(loader, small_loader(shapes, augment=lyd.Augment(mosaic=0)))


def test_workers_cannot_be_negative(shapes):
    with pytest.raises(ValueError, match="0 or more"):
        small_loader(shapes).workers = -1


def test_the_users_own_attributes_stay_free(shapes):
    loader = small_loader(shapes)
    loader.title = "street scenes"
    assert loader.title == "street scenes"
