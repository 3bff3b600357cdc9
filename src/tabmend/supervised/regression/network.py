"""The stacked autoencoder, fine-tuned on numeric targets."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tabmend.features.dataset import Dataset, create_numeric_schema
from tabmend.features.trainer import LearningCurve, Trainer
from tabmend.predictors.base import FeatureBlocks
from tabmend.preprocessing.centering_encoder import CenteringEncoder
from tabmend.stats.folds import SplitIndices
from tabmend.supervised.network import NetworkEnsemble
from tabmend.supervised.settings import StackSettings
from tabmend.supervised.stages import finetune_ensemble, pretrain_layers

_JITTER_FACTOR = 4  # the largest jitter is this many standard deviations, divided by sqrt(number of groups)


def build_network_dataset(features: FeatureBlocks) -> Dataset:
    """Concatenate the blocks, rescaled so that each affects the first layer about as much as the numeric block."""
    matrix = np.hstack(
        [
            features.numeric,
            features.ranks,
            features.indicators,
            3 * features.fractions,
            2 * np.sqrt(features.fractions),
            features.element_properties,
            0.5 * features.fingerprints,
        ]
    )
    return Dataset(create_numeric_schema([str(index) for index in range(matrix.shape[1])]), matrix)


def fit_network_encoder(features: FeatureBlocks, groups: np.ndarray) -> CenteringEncoder:
    """A feature that is constant within groups has few distinct values. Jitter keeps them from being memorized."""
    group_count = len(np.unique(groups))
    jitter_std = np.zeros(0)
    if group_count < len(groups) / 2:
        numeric = pd.DataFrame(np.hstack([features.numeric, features.ranks]))
        stds = numeric.std(ddof=0).to_numpy()
        between_group_stds = numeric.groupby(groups).transform("mean").std(ddof=0).to_numpy()
        group_dependence = (between_group_stds / stds.clip(1e-9)) ** 4
        jitter_std = stds * group_dependence * min(_JITTER_FACTOR / np.sqrt(group_count), 1)
    center = build_network_dataset(features).to_matrix().mean(axis=0)
    return CenteringEncoder(torch.from_numpy(center), torch.tensor(jitter_std, dtype=torch.float32))


def train_regression_networks(
    settings: StackSettings,
    z_scores: np.ndarray,
    row_weights: np.ndarray,
    pretrain_indices: np.ndarray,
    split: SplitIndices,
    trainer: Trainer,
) -> tuple[NetworkEnsemble, list[LearningCurve]]:
    """Pre-train, and fine-tune on `split`. `z_scores` has the (rows, targets) targets, with NaN for missing values."""
    layers, pretraining_curves = pretrain_layers(settings, trainer, pretrain_indices)
    train_indices, _ = split
    normalized_weights = row_weights / row_weights[train_indices].mean()
    compute_loss = partial(_compute_huber_loss, z_scores.astype(np.float32), normalized_weights.astype(np.float32))
    output_shape = (z_scores.shape[1], 1)
    splits = [split] * settings.members
    networks, finetuning_curves = finetune_ensemble(settings, layers, output_shape, compute_loss, splits, trainer)
    return networks, pretraining_curves + finetuning_curves


def _compute_huber_loss(
    z_scores: np.ndarray, row_weights: np.ndarray, outputs: Tensor, row_indices: np.ndarray
) -> Tensor:
    """The Huber loss limits the influence of an outlier, such as a mistyped value."""
    y_true = torch.from_numpy(z_scores[row_indices]).to(outputs.device)
    weights = torch.from_numpy(row_weights[row_indices]).to(outputs.device)
    losses = torch.nn.functional.huber_loss(outputs[:, :, 0], y_true.nan_to_num(), reduction="none")
    return (losses * ~y_true.isnan() * weights[:, None]).mean()
