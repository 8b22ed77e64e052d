"""Our data sets as torch's."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from channelkan_fast.data import open_dataset
from channelkan_fast.data.storage import tracks
from tests.training.channels import fading, saved


@pytest.mark.parametrize("start", ["fork", "forkserver"])
def test_workers_give_every_sample_from_a_scratch_file(tmp_path, monkeypatch, start):
    monkeypatch.setattr(tracks, "MEMORY_SIZE", 0)
    data = open_dataset(saved(tmp_path))
    loader = DataLoader(data, batch_size=5, num_workers=1, multiprocessing_context=start)
    np.testing.assert_array_equal(torch.cat([torch.cat(pair, 2) for pair in loader]), fading())


def test_indices_are_a_sequences(tmp_path):
    data = open_dataset(saved(tmp_path))
    np.testing.assert_array_equal(data[-1][1], fading()[-1, :, 8:])
    assert len(list(data)) == len(data)
