"""Systems without Triton, torchcodec or CUDA. The devices here are mocks."""

import dataclasses
import importlib.metadata
import re
import sys
import warnings

import kornia.augmentation as K
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.cli.options import pick_device
from libreyolo_data.device import libraries, modules
from libreyolo_data.loader.stats import Route, Stats

GPU_EXTRA = 'pip install "libreyolo-data[gpu]"'


@pytest.fixture
def route_on_a_card(shapes, monkeypatch):
    """A function that returns the route which a loader takes on an H100, and fails on any warning."""
    monkeypatch.setattr("libreyolo_data.loader.routing.has_jpeg_engine", lambda _: True)
    monkeypatch.setattr("libreyolo_data.loader.routing.Router._drawback", lambda *_: None)

    def choose(**options):
        loader = lyd.Loader(shapes, 4, 64, workers=0)
        router = dataclasses.replace(loader._router, device=torch.device("cuda", 0), **options)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            router.check(loader.augment)
            return router.choose(loader.augment, loader._builder, torch.uint8)

    return choose


@pytest.fixture
def no_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)


@pytest.fixture(params=[None, "0.7.0"], ids=["absent", "only-for-video"])
def no_torchcodec(request, monkeypatch):
    """The kernel works, but there is no torchcodec that decodes images."""

    def version(name):
        if request.param is None:
            raise importlib.metadata.PackageNotFoundError(name)
        return request.param

    monkeypatch.setattr(importlib.metadata, "version", version)
    monkeypatch.setattr(libraries, "has_triton", lambda: True)
    monkeypatch.setattr("libreyolo_data.loader.routing.rendering_fault", lambda *_: None)


def advice_after_waiting_in(stage, route):
    stats = Stats(route=route)
    stats.waited_in[stage] = 1.0
    return " ".join(
        stats.advice(
            spare_cores=0, is_cached=False, has_masks=False, is_float_on_cpu=False, is_cache_full=False
        )
    )


def test_a_system_that_never_has_triton_gets_advice_and_no_warning(route_on_a_card, no_triton, monkeypatch):
    monkeypatch.setattr(libraries, "expects_triton", lambda: False)
    route = route_on_a_card()
    assert (route.render, route.decode) == ("host", "host")
    assert "Triton" in advice_after_waiting_in("render", route)
    with pytest.raises(ValueError, match="Triton"):
        route_on_a_card(render="device")


def test_forcing_the_device_without_triton_on_linux_names_the_package(
    route_on_a_card, no_triton, monkeypatch
):
    monkeypatch.setattr(libraries, "expects_triton", lambda: True)
    with pytest.raises(ImportError, match='pip install "triton"'):
        route_on_a_card(render="device")


def test_without_torchcodec_the_extra_is_named_only_where_it_would_help(route_on_a_card, no_torchcodec):
    route = route_on_a_card()
    assert (route.render, route.decode) == ("device", "host")
    assert GPU_EXTRA in advice_after_waiting_in("decode", route)
    assert GPU_EXTRA not in advice_after_waiting_in("labels", route)
    assert GPU_EXTRA not in advice_after_waiting_in("decode", route_on_a_card(cache="ram"))
    assert GPU_EXTRA not in advice_after_waiting_in("decode", Route())


def test_forcing_the_decoder_without_torchcodec_names_the_extra(route_on_a_card, no_torchcodec):
    with pytest.raises(ImportError, match=re.escape(GPU_EXTRA)):
        route_on_a_card(decode="device")


@pytest.mark.parametrize(
    ("has_cuda", "has_mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_picks_mps_where_there_is_no_cuda(monkeypatch, has_cuda, has_mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    assert pick_device("auto") == expected


def test_the_stage_runs_on_a_device_that_is_neither_cpu_nor_cuda(shapes, monkeypatch):
    # "meta" tensors hold no values, so this also fails on reading one back. That device has no generator.
    monkeypatch.setattr(torch, "Generator", lambda _, real=torch.Generator: real())
    recipe = lyd.Augment(blur=1, noise=1, erasing=1)
    options = {"normalize": ((0.5,) * 3, (0.2,) * 3), "gpu_transforms": lyd.ImageOnly(torch.sqrt)}
    batch = next(iter(lyd.Loader(shapes, 4, 64, device="meta", augment=recipe, workers=0, **options)))
    for name, tensor in batch.tensors().items():
        assert tensor.is_meta and tensor.dtype != torch.float64, name  # MPS has no float64


def test_modules_on_mps_draw_from_a_forked_seed(monkeypatch):
    states = ["the user's"]
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda _: states[-1])
    monkeypatch.setattr(torch.mps, "set_rng_state", lambda state, _: states.append(state))
    monkeypatch.setattr(torch.mps, "manual_seed", states.append)
    modules.UserModules(K.RandomGaussianNoise(), torch.device("mps"))(torch.zeros(1, 3, 8, 8), seed=7)
    assert states == ["the user's", 7, "the user's"]
