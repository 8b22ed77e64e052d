"""What one pass over all of a file's snapshots finds, for training on them."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..files.boxes import Box


@dataclass(frozen=True)
class Survey:
    """An antenna or a subcarrier that is all zero for a user is padding; the others are live."""

    power: np.ndarray  # `[user, time]`: each snapshot's mean over what is live
    live_antennas: np.ndarray  # `[user, antenna]`
    is_padded: bool
    checksum: int

    @classmethod
    def of(cls, shape: tuple[int, ...], blocks: Iterable[tuple[Box, np.ndarray]]) -> "Survey":
        """From `[n, A, T, K]` blocks in order, each with its box of users and snapshots."""
        users, antennas, steps, subcarriers = shape
        energy, checksum = np.empty((users, steps)), 0
        live_antennas, live_subcarriers = np.zeros((users, antennas), bool), np.zeros(users, int)
        for box, block in blocks:
            parts, own = block.view(np.float32), box[0]
            energy[box] = np.einsum("natk,natk->nt", parts, parts, dtype=np.float64)
            live = (parts != 0).any(2).reshape(len(block), antennas, subcarriers, 2).any(3)
            live_antennas[own] |= live.any(2)
            live_subcarriers[own] = np.maximum(live_subcarriers[own], live.any(1).sum(1))
            # Snapshot by snapshot, so that it doesn't depend on where the blocks are cut.
            checksum = zlib.crc32(np.ascontiguousarray(block.swapaxes(1, 2)).data, checksum)
        live = live_antennas.sum(1) * live_subcarriers
        is_padded = bool(np.any((live > 0) & (live < antennas * subcarriers)))
        return cls(energy / np.maximum(live, 1)[:, None], live_antennas, is_padded, checksum)
