"""Input corruption for denoising autoencoders."""

from dataclasses import dataclass

import torch
from torch import Tensor

NOISE_TYPES = ("masking", "gaussian", "swap")


def draw_bernoulli_mask(template: Tensor, probability: Tensor | float) -> Tensor:
    """Return a mask with the shape and device of `template`, each element of which is true with `probability`."""
    if not template.is_cpu:
        return torch.rand(template.shape, device=template.device) < probability
    # The CPU generator is sequential, so each 64-bit draw is split into four 16-bit draws.
    draws = torch.empty((template.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    threshold = (torch.as_tensor(probability) * 2**16 - 2**15).clamp(max=2**15 - 1).to(torch.int16)
    return draws.view(torch.int16)[: template.numel()].view(template.shape) < threshold


@dataclass(frozen=True)
class Noise:
    kind: str = "masking"  # one of NOISE_TYPES
    level: float = 0.0  # the mean fraction of masked or swapped cells, or the standard deviation of Gaussian noise

    def __call__(self, values: Tensor) -> Tensor:
        """Return `values` (rows, columns) with noise. Swap noise takes the value of a random row in the same column."""
        if not self.level:
            return values
        if self.kind == "gaussian":
            return values + self.level * torch.randn_like(values)
        corruption_mask = draw_bernoulli_mask(values, self.draw_row_probabilities(len(values), values.device)[:, None])
        if self.kind == "masking":
            return values * ~corruption_mask
        donor_rows = torch.randint_like(values, len(values), dtype=torch.int64)
        return torch.where(corruption_mask, values.gather(0, donor_rows), values)

    def draw_row_probabilities(self, row_count: int, device: torch.device) -> Tensor:
        """Draw each row's corruption probability uniformly around `level`.

        Training then includes nearly clean rows, like those that the network gets at inference.
        """
        half_width = min(self.level, 1 - self.level)
        return self.level + half_width * (2 * torch.rand(row_count, device=device) - 1)
