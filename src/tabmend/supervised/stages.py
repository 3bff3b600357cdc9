"""The two training stages of a stacked denoising autoencoder: layer-wise pre-training, and fine-tuning."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from tabmend.features.trainer import LearningCurve, Trainer
from tabmend.nn.layers import resolve_activations
from tabmend.nn.losses import compute_row_losses
from tabmend.stats.folds import SplitIndices
from tabmend.supervised.network import MultiTargetNetwork, NetworkEnsemble, build_hidden_layers
from tabmend.supervised.settings import StackSettings

PRETRAINING_LABEL = "Pre-training"  # the start of the label of each pre-training curve


def pretrain_layers(
    settings: StackSettings, trainer: Trainer, train_indices: np.ndarray | None = None
) -> tuple[nn.Sequential, list[LearningCurve]]:
    """Train each layer in turn to reconstruct its input from a noisy copy, with the layers below it frozen."""
    layers = build_hidden_layers(settings, trainer.table_encoder).to(trainer.table_encoder.device).eval()
    if not settings.pretrain_epochs:
        return layers.cpu(), []
    if train_indices is None:
        train_indices = np.arange(len(trainer.dataset))
    curves = [_pretrain_layer(layers, depth, settings, trainer, train_indices) for depth in range(len(layers))]
    return layers.cpu(), curves


def _pretrain_layer(
    layers: nn.Sequential, depth: int, settings: StackSettings, trainer: Trainer, train_indices: np.ndarray
) -> LearningCurve:
    table_encoder = trainer.table_encoder
    frozen_layers = layers[:depth]
    layer = layers[depth]
    decoder = nn.Linear(settings.hidden[depth], settings.hidden[depth - 1] if depth else table_encoder.output_width)
    autoencoder = nn.Sequential(layer, decoder)
    # Cross-entropy needs targets in [0, 1], which a hidden layer has only with a sigmoid activation.
    has_sigmoid_inputs = resolve_activations(settings.activation, len(layers))[depth - 1] == "sigmoid"
    hidden_loss_name = "mse" if settings.loss == "cross-entropy" and not has_sigmoid_inputs else settings.loss

    def compute_loss(row_indices: np.ndarray) -> Tensor:
        batch = trainer.dataset[row_indices]
        noise = trainer.create_noise(autoencoder, settings.noise_level)
        if depth == 0:
            return table_encoder.compute_loss(settings.loss, decoder, layer(table_encoder.encode(batch, noise)), batch)
        with torch.no_grad():
            layer_inputs = frozen_layers(table_encoder.encode(batch)).float()
        return compute_row_losses(hidden_loss_name, autoencoder(noise(layer_inputs)), layer_inputs).mean()

    return trainer.train_network(
        autoencoder,
        compute_loss,
        (train_indices, np.arange(0)),
        epochs=settings.pretrain_epochs,
        learning_rate=settings.pretrain_learning_rate,
        label=f"{PRETRAINING_LABEL} layer {depth + 1}",
    )


def finetune_ensemble(
    settings: StackSettings,
    pretrained_layers: nn.Sequential,
    output_shape: tuple[int, ...],
    compute_target_loss: Callable[[Tensor, np.ndarray], Tensor],
    splits: list[SplitIndices],
    trainer: Trainer,
) -> tuple[NetworkEnsemble, list[LearningCurve]]:
    """Fine-tune one copy of `pretrained_layers` for each of `splits`, with early stopping on its validation rows.

    `compute_target_loss` takes the outputs of a network, and the indices of their rows.
    """
    ensemble = NetworkEnsemble()

    def compute_loss(row_indices: np.ndarray) -> Tensor:
        network = ensemble[-1]
        noise = trainer.create_noise(network, settings.finetune_noise)
        outputs = network(trainer.table_encoder.encode(trainer.dataset[row_indices], noise))
        return compute_target_loss(outputs, row_indices)

    curves = []
    for number, split in enumerate(splits, start=1):
        ensemble.append(MultiTargetNetwork(copy.deepcopy(pretrained_layers), settings.hidden[-1], output_shape))
        curve = trainer.train_network(
            ensemble[-1],
            compute_loss,
            split,
            epochs=settings.epochs,
            learning_rate=settings.learning_rate,
            label=f"Fine-tuning network {number}" if len(splits) > 1 else "Fine-tuning",
            stop_early=True,
        )
        curves.append(curve)
    return ensemble.cpu().eval(), curves
