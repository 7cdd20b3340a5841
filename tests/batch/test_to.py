"""`Batch.to`, and a batch as a pytree."""

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.distributed.utils import _apply_to_tensors
from torch.utils import _pytree as pytree

import libreyolo_data as lyd

from .helpers import IMAGENET, first_batch


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((), {}),
        ((torch.float16,), {}),
        ((torch.bfloat16, True), {}),
        (("meta",), {"non_blocking": True}),
        (("meta", torch.float16), {}),
        (("cpu", torch.float64, True, True), {}),
        ((), {"dtype": torch.float16, "device": torch.device("meta")}),
        ((torch.empty(0, dtype=torch.float16, device="meta"),), {}),
        ((), {"memory_format": torch.channels_last}),
        ((), {"copy": True}),
    ],
)
def test_to_takes_what_a_tensor_takes_and_casts_only_images(generated, args, kwargs):
    batch = first_batch(generated("pose"))
    expected = batch.images.to(*args, **kwargs)
    moved = batch.to(*args, **kwargs)
    assert (moved.images.dtype, moved.images.stride()) == (expected.dtype, expected.stride())
    assert (moved.images is batch.images) == (expected is batch.images)
    for name, value in moved.tensors().items():
        assert value.device == expected.device
        assert name == "images" or value.dtype == getattr(batch, name).dtype


def test_non_blocking_may_follow_the_device(shapes):
    assert first_batch(shapes).to("meta", True).images.dtype == torch.float32


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_to_scales_bytes_as_the_loader_does(generated, dtype):
    as_bytes = first_batch(generated("restore"), dtype=torch.uint8)
    as_floats = first_batch(generated("restore"), dtype=dtype)
    torch.testing.assert_close(as_bytes.to(dtype).tensors(), as_floats.tensors())
    torch.testing.assert_close(as_floats.to(torch.uint8).tensors(), as_bytes.tensors(), rtol=0, atol=0)


def test_to_refuses_a_dtype_that_cannot_hold_the_images(shapes):
    with pytest.raises(ValueError, match="Normalised"):
        first_batch(shapes, normalize=IMAGENET).to(torch.uint8)
    with pytest.raises(ValueError, match="not torch.int32"):
        first_batch(shapes).to(torch.int32)


@pytest.mark.parametrize("task", ["segment", "pose", "obb", "panoptic", "restore", "depth"])
def test_a_batchs_leaves_are_its_tensors(generated, task):
    batch = first_batch(generated(task), normalize=IMAGENET, bgr=True)
    leaves, spec = pytree.tree_flatten(batch)
    assert {id(leaf) for leaf in leaves} == {id(tensor) for tensor in batch.tensors().values()}
    assert vars(pytree.tree_unflatten(leaves, spec)) == vars(batch)

    shapes = pytree.tree_map(lambda tensor: tensor.numel(), batch)
    assert pytree.tree_structure(shapes) == spec
    for path, leaf in pytree.tree_leaves_with_path(batch):
        assert pytree.key_get(shapes, path) == leaf.numel()


def test_fsdp_casts_images_and_no_coordinate(generated):
    batch = first_batch(generated("pose"), normalize=IMAGENET)
    cast = _apply_to_tensors(lambda tensor: tensor.half() if tensor.is_floating_point() else tensor, batch)
    assert [name for name, value in cast.tensors().items() if value.dtype == torch.float16] == ["images"]
    assert cast.normalize == batch.normalize


TRACES_COPIES = pytest.mark.skipif(
    torch.__version__ < "2.14", reason="torch 2.11 cannot trace `vars` or `copy`"
)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda batch: batch, id="fields"),
        pytest.param(lambda batch: batch.to(torch.float64), id="to", marks=TRACES_COPIES),
        pytest.param(lambda batch: pytree.tree_map(torch.neg, batch), id="tree_map", marks=TRACES_COPIES),
    ],
)
def test_other_files_and_counts_do_not_recompile(shapes, change):
    def step(batch):
        batch = change(batch)
        return batch.images[batch.batch_index].mean() + batch.boxes.sum()

    torch.compiler.reset()
    counter = CompileCounter()
    compiled = torch.compile(step, backend=counter, fullgraph=True)
    for batch in lyd.Loader(shapes, 8, 32, augment=False, workers=0):
        torch.testing.assert_close(compiled(batch), step(batch))
    assert counter.frame_count == 2  # the second time for any number of objects
