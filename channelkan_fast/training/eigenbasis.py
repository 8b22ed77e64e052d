"""SOAP (Vyas et al., 2024): Adam on a weight matrix, in the eigenvectors of its gradients.

Neighbouring snapshots are nearly equal, so the loss is badly conditioned along directions that
Adam can't see, since it scales each weight alone.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .processes import Processes

DECAY = 0.99
LARGEST_SIDE = 512  # beyond it, the rotations would cost more than the step
STEPS_BETWEEN_TURNS = 20


class Eigenbasis:
    """One weight's two rotations. Adam gets `rotate(gradient)`, and writes its step to `change`."""

    @staticmethod
    def serves(weight: Tensor, as_matrices: Callable[[Tensor], Tensor]) -> bool:
        is_matrix = weight.ndim > 1 and weight.dtype == torch.float32
        return is_matrix and max(as_matrices(weight).flatten(2).shape[1:]) <= LARGEST_SIDE

    def __init__(self, name: str, weight: Tensor, as_matrices: Callable[[Tensor], Tensor]) -> None:
        self.name, self.as_matrices, self.weight = name, as_matrices, as_matrices(weight.detach())
        self.change = weight.new_zeros(self.weight.flatten(2).shape)
        count, *sides = self.change.shape
        self.moments = [weight.new_zeros(count, side, side) for side in sides]
        self.left, self.right = (torch.eye(side).to(weight).repeat(count, 1, 1) for side in sides)

    def state(self) -> dict[str, Tensor]:
        parts = ("left-moment", "right-moment", "left", "right")
        tensors = (*self.moments, self.left, self.right)
        return {f"{part}/{self.name}": t for part, t in zip(parts, tensors, strict=True)}

    def rotate(self, gradient: Tensor, divisor: Tensor) -> Tensor:
        """Also adds the gradient, clipped by `divisor`, to the moments."""
        matrices = self.as_matrices(gradient).flatten(2)
        clipped = matrices / divisor
        self.moments[0].baddbmm_(clipped, clipped.mT, beta=DECAY)
        self.moments[1].baddbmm_(clipped.mT, clipped, beta=DECAY)
        return self.left.mT @ matrices @ self.right

    def apply_change(self) -> None:
        self.weight.add_((self.left @ self.change @ self.right.mT).view(self.weight.shape))
        self.change.zero_()

    def turn(self, mean: Tensor, processes: Processes) -> None:
        """Finds the eigenvectors anew, and carries Adam's `mean` over to them.

        Adam's squares stay as they are: the vectors come sorted, and so move little.
        """
        unrotated = self.left @ mean @ self.right.mT
        for basis, moment in zip((self.left, self.right), self.moments, strict=True):
            # NaN would fail here, before the loop can report it and keep the best weights.
            vectors = torch.linalg.eigh(moment.nan_to_num(0, 0, 0)).eigenvectors
            # Machines may choose differently among equal eigenvalues.
            basis.copy_(processes.from_leader(vectors.cpu()))
        mean.copy_(self.left.mT @ unrotated @ self.right)
