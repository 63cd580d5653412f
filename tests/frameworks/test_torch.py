import numpy as np
import pytest
import torch
from frameworks.adapters import ids
from torch.utils.data import DataLoader, DistributedSampler

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.torch import Samples, batches

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def numbered(ds):
    return bw.Loader(ds, 8, shuffle=True, columns=["_id"])


def test_images_are_contiguous_nchw(ds):
    loader = bw.Loader(ds, 8, transforms=[T.Resize((10, 12))])
    images = next(iter(batches(loader, output="image")))
    assert (images.shape, images.dtype) == ((8, 3, 10, 12), torch.uint8)
    assert images.is_contiguous()


def test_a_dataloader_passes_batches_and_state_through(ds):
    reference, loader = numbered(ds), numbered(ds)
    outer = DataLoader(batches(loader), batch_size=None)
    assert len(outer) == 6
    assert [ids(outer), ids(outer)] == [ids(reference), ids(reference)]
    running = iter(outer)
    seen = ids([next(running), next(running)])
    resumed = batches(numbered(ds))
    resumed.load_state_dict(outer.dataset.state_dict())
    assert seen + ids(DataLoader(resumed, batch_size=None)) == ids(reference)


def test_a_loader_refuses_to_run_in_a_worker(ds):
    with pytest.raises(bw.OptionError, match="num_workers=0"):
        list(DataLoader(batches(numbered(ds)), batch_size=None, num_workers=1))


def test_a_bad_option_is_named(ds):
    with pytest.raises(bw.OptionError, match=r"device is .* not 'gpu'"):
        batches(numbered(ds), device="gpu")
    with pytest.raises(bw.OptionError, match=r"columns is .* not 'image'"):
        Samples(ds, columns="image")


def test_an_image_that_has_no_8_bit_form_is_named():
    depths = [np.full((2, 2), metres, "float32") for metres in (1, 40)]
    samples = Samples(bw.source({"depth": depths}, schema={"depth": bw.Image()}))
    with pytest.raises(bw.DataError, match="Column 'depth', row 1: "):
        samples[1]


def test_a_sample_is_the_rows_values(ds):
    sample, row = Samples(ds)[-3], ds[39]
    assert torch.equal(sample.pop("image").permute(1, 2, 0), torch.from_numpy(row.pop("image")))
    np.testing.assert_equal(sample, row)
    assert Samples(ds, lambda image: image.size, output=("image", "label"))[39] == ((24, 24), 2)
    assert len(list(Samples(ds[:5]))) == 5


@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_and_a_sampler_read_each_row_once(ds, method, workers):
    samples = Samples(ds[1:], columns=["_id", "vector"])
    sampler = DistributedSampler(samples, num_replicas=2, rank=1, drop_last=True)
    outer = DataLoader(
        samples, 8, sampler=sampler, num_workers=workers, multiprocessing_context=method
    )
    found = list(outer)
    assert ids(found) == [position + 1 for position in sampler]
    np.testing.assert_equal(
        torch.cat([b["vector"] for b in found]).numpy(), ds["vector"][ids(found)]
    )


def test_collate_fn_keeps_ragged_columns_as_lists(ds):
    def shrink(image):
        return torch.from_numpy(np.array(image.resize((4, 4))))

    samples = Samples(ds, shrink, output=("image", {"p": "points", "c": "caption"}))
    outer = DataLoader(samples, batch_sampler=[[1, 5], [2, 3]], collate_fn=samples.collate_fn)
    for (images, rest), rows in zip(outer, [[1, 5], [2, 3]], strict=True):
        assert images.shape == (2, 4, 4, 3)
        assert isinstance(rest["p"], list)
        np.testing.assert_equal([points.numpy() for points in rest["p"]], ds["points"][rows])
        assert rest["c"] == ds["caption"][rows]
