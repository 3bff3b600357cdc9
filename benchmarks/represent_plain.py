"""A plain PyTorch implementation of the original stacked autoencoder, as the baseline for our training time.

784-400-200-80, sigmoid, 20% masking, cross-entropy, Adam at 1e-4, batches of 100, 500,000 pre-training samples for each
layer and 3,000,000 fine-tuning samples.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTHS = (784, 400, 200, 80)
BATCH_SIZE = 100
MASKED_FRACTION = 0.2
LEARNING_RATE = 1e-4
PRETRAINING_SAMPLES = 500_000
FINETUNING_SAMPLES = 3_000_000


def train_plain_autoencoder(images: np.ndarray, digits: np.ndarray, device: str) -> Callable[[np.ndarray], np.ndarray]:
    """Train, and return a function that predicts the digits of images."""

    def scale_images(pixels: np.ndarray) -> Tensor:
        return torch.tensor(pixels / 255, dtype=torch.float32, device=device)

    torch.manual_seed(0)
    X = scale_images(images)
    y = torch.tensor(digits, device=device).long()
    network = nn.Sequential()

    def minimize_loss(parameters: Iterable[Tensor], sample_count: int, compute_loss: Callable[[slice], Tensor]) -> None:
        optimizer = torch.optim.Adam(parameters, LEARNING_RATE)
        for start in range(0, sample_count, BATCH_SIZE):
            optimizer.zero_grad()
            compute_loss(slice(start % len(X), start % len(X) + BATCH_SIZE)).backward()
            optimizer.step()

    def pretrain_layer(input_width: int, output_width: int) -> None:
        layer = nn.Sequential(nn.Linear(input_width, output_width), nn.Sigmoid())
        autoencoder = nn.Sequential(layer, nn.Linear(output_width, input_width)).to(device)

        def compute_reconstruction_loss(rows: slice) -> Tensor:
            with torch.no_grad():
                inputs = network(X[rows])
            noisy_inputs = inputs * (torch.rand_like(inputs) > MASKED_FRACTION)
            return functional.binary_cross_entropy_with_logits(autoencoder(noisy_inputs), inputs)

        minimize_loss(autoencoder.parameters(), PRETRAINING_SAMPLES, compute_reconstruction_loss)
        network.append(layer)

    for input_width, output_width in pairwise(WIDTHS):
        pretrain_layer(input_width, output_width)
    network.append(nn.Linear(WIDTHS[-1], 10).to(device))
    minimize_loss(
        network.parameters(), FINETUNING_SAMPLES, lambda rows: functional.cross_entropy(network(X[rows]), y[rows])
    )
    return lambda test_images: network(scale_images(test_images)).argmax(dim=1).cpu().numpy()
