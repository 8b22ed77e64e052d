import pytest

from channelkan_fast.data import dataset, predicting
from channelkan_fast.data.files import boxes
from channelkan_fast.data.storage import tracks


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    """With `large`, the budgets shrink so that a test's file takes the paths of a multi-GB one."""
    if request.param == "large":
        for module in (tracks, dataset, predicting):
            monkeypatch.setattr(module, "BLOCK_SIZE", 2000)
        monkeypatch.setattr(tracks, "SLAB_SIZE", 500)
        monkeypatch.setattr(tracks, "MEMORY_SIZE", 1000)
        monkeypatch.setattr(tracks, "COVER_SIZE", 4000)
        monkeypatch.setattr(boxes, "MAPPED_BYTES", 2000)
    return request.param
