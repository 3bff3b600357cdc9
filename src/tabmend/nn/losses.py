"""Reconstruction losses."""

from torch import Tensor
from torch.nn import functional

LOSS_NAMES = ("mse", "rmse", "mae", "cross-entropy")


def compute_row_losses(loss_name: str, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the mean of `weights * loss` over each row. Cross-entropy takes logits, and `targets` in [0, 1].

    >>> import torch
    >>> compute_row_losses("rmse", torch.tensor([[3.0, 9.0]]), torch.zeros(1, 2), weights=torch.tensor([[2.0, 0.0]]))
    tensor([3.])
    """
    outputs = outputs.float()
    if loss_name == "cross-entropy":
        cell_losses = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
    elif loss_name == "mae":
        cell_losses = functional.l1_loss(outputs, targets, reduction="none")
    else:
        cell_losses = functional.mse_loss(outputs, targets, reduction="none")
    weighted_losses = cell_losses if weights is None else cell_losses * weights
    row_losses = weighted_losses.sum(dim=1) / max(cell_losses.shape[1], 1)
    # The square root is not differentiable at 0.
    return row_losses.clamp(min=1e-12).sqrt() if loss_name == "rmse" else row_losses
