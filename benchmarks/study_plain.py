"""The reference training loop: float32, PyTorch's own layers and optimizer, and one run for each configuration."""

import numpy as np
import torch

from tabmend.study.network import build_network, predict


def train_reference_network(case, learning_rate, neuron_size, epochs, device):
    """Return the predictions for the masked cells. As in a typical loop, the loss is read in every epoch."""
    torch.manual_seed(case.seed)
    network = build_network(case.hidden.shape[1], neuron_size, case.seed).to(device)
    optimizer = torch.optim.Adam(network.parameters(), learning_rate)
    base_inputs = torch.from_numpy(case.get_base_input()).to(device)
    targets = torch.from_numpy(np.nan_to_num(case.targets)).to(device)
    masking_probabilities = torch.from_numpy(case.get_masking_probabilities()).to(device)
    mask = masking_probabilities > 0
    masked_inputs = base_inputs
    losses = []
    for _ in range(epochs):
        if case.procedure.protocol == "held-out":
            mask = torch.rand_like(targets) < masking_probabilities
            masked_inputs = base_inputs * ~mask
        inputs = (masked_inputs + case.procedure.noise_std * torch.randn_like(targets)).clamp(0, 1)
        loss = ((network(inputs) - targets) ** 2 * mask).sum() / mask.sum()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return predict(network, case)
