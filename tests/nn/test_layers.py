"""Layers, noise and losses, against dense products and scikit-learn."""

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn import metrics
from torch import nn

from tabmend.core.errors import ParameterError
from tabmend.nn.corruption import Noise
from tabmend.nn.layers import SparseLinear, SparseRows, build_mlp
from tabmend.nn.losses import compute_row_losses


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def test_mlp_uses_one_activation_per_layer():
    network = build_mlp([4, 3, 2, 1], ["sigmoid", "tanh"], batch_norm=True, dropout=0.1)
    module_types = [type(module) for module in network.modules() if not isinstance(module, nn.Sequential)]
    first_layer = [nn.Linear, nn.BatchNorm1d, nn.Sigmoid, nn.Dropout]
    second_layer = [nn.Linear, nn.BatchNorm1d, nn.Tanh, nn.Dropout]
    assert module_types == [*first_layer, *second_layer, nn.Linear]
    with pytest.raises(ParameterError, match="2 hidden layers") as error:
        build_mlp([4, 3, 2, 1], ["relu"] * 3)
    assert (error.value.parameter, error.value.value) == ("activation", ["relu"] * 3)


def test_sparse_linear_equals_the_dense_product():
    matrix = sparse.random_array((20, 50), density=0.03, format="csr", dtype=np.float32, random_state=0)
    layer = SparseLinear(50, 4)
    rows = SparseRows(*map(torch.tensor, (matrix.indices, matrix.data, matrix.indptr[:-1])))
    torch.testing.assert_close(layer(rows), torch.tensor(matrix.toarray()) @ layer.weight + layer.bias)


@pytest.mark.parametrize("level", [0.02, 0.3, 0.9])
def test_masking_noise_zeroes_a_fraction_equal_to_its_level(level):
    masked = Noise("masking", level)(torch.ones(4001, 99))
    assert set(masked.unique().tolist()) == {0, 1}
    assert 1 - masked.mean() == pytest.approx(level, abs=0.01)


def test_swap_noise_keeps_values_in_their_column():
    values = torch.arange(3000.0).reshape(1000, 3)
    swapped = Noise("swap", 0.3)(values)
    assert (swapped % 3 == values % 3).all()
    assert (swapped != values).float().mean() == pytest.approx(0.3, abs=0.03)


def test_gaussian_noise_has_a_std_equal_to_its_level():
    assert Noise("gaussian", 0.4)(torch.zeros(200, 200)).std() == pytest.approx(0.4, abs=0.01)


def test_losses_equal_those_of_scikit_learn():
    outputs = torch.randn(6, 9)
    targets = (torch.rand(6, 9) < 0.5).float()
    expected = {
        "mse": metrics.mean_squared_error(targets, outputs),
        "mae": metrics.mean_absolute_error(targets, outputs),
        "rmse": metrics.root_mean_squared_error(targets.T, outputs.T),
        "cross-entropy": metrics.log_loss(targets.flatten(), outputs.sigmoid().flatten()),
    }
    assert {
        loss_name: compute_row_losses(loss_name, outputs, targets).mean().item() for loss_name in expected
    } == pytest.approx(expected, 1e-5)
