"""The network options that the estimators and the commands share. `--help` imports this, so it must import little."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkOptions:
    """The architecture and the training of the network. The defaults depend on the table's size.

    Parameters
    ----------
    hidden
        The widths of the hidden layers, starting at the input.
    activation
        One activation for all hidden layers, or one for each: relu, gelu, silu, elu, tanh, sigmoid or linear.
    batch_norm
        Apply batch normalization to each hidden layer.
    dropout
        The dropout probability of the hidden units.
    noise
        The type of noise that corrupts the training rows.
    noise_level
        The mean fraction of cells that are masked or swapped, or the standard deviation of Gaussian noise.
    loss
        The reconstruction loss.
    epochs
        The number of epochs; for train, that of fine-tuning.
    batch_size
        The number of rows in each step, over all devices together.
    learning_rate
        The peak learning rate; for train, that of fine-tuning.
    weight_decay
        AdamW's weight decay.
    schedule
        The learning rate schedule.
    validation_fraction
        The fraction of rows that are held out of training; 0 for none.
    mixed_precision
        Multiply matrices in bfloat16. By default, only where that is faster.
    """

    hidden: Sequence[int] | None = None
    activation: Sequence[str] | None = None
    batch_norm: bool | None = None
    dropout: float | None = None
    noise: Literal["masking", "gaussian", "swap"] | None = None
    noise_level: float | None = None
    loss: Literal["mse", "rmse", "mae", "cross-entropy"] | None = None
    epochs: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    schedule: Literal["one-cycle", "constant"] | None = None
    validation_fraction: float | None = None
    mixed_precision: bool | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class StageOptions:
    """The options in which pre-training and fine-tuning differ.

    Parameters
    ----------
    pretrain_epochs
        The number of epochs for each layer; 0 skips pre-training.
    pretrain_learning_rate
        The peak learning rate of pre-training.
    finetune_noise
        The noise level of fine-tuning. By default, that of pre-training.
    members
        The number of networks that are fine-tuned and averaged.
    """

    pretrain_epochs: float | None = None
    pretrain_learning_rate: float | None = None
    finetune_noise: float | None = None
    members: int | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierOptions(StageOptions):
    """StageOptions, and the options that apply only to classification.

    Parameters
    ----------
    label_smoothing
        The fraction of each label's probability that is distributed over all classes.
    """

    label_smoothing: float | None = None
