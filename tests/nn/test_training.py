"""The training loop, against PyTorch's optimizer and scripted validation losses."""

import copy
import itertools
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

from tabmend import TabmendError
from tabmend.nn.early_stopping import EarlyStopping
from tabmend.nn.layers import build_mlp
from tabmend.nn.training import TrainingSchedule, run_training_loop


@pytest.fixture
def regression_problem():
    torch.manual_seed(0)
    return build_mlp([5, 16, 2], "tanh"), torch.randn(30, 5), torch.randn(30, 2)


def create_mse_loss(network):
    return lambda batch: functional.mse_loss(network(batch[0]), batch[1])


def test_training_steps_equal_those_of_pytorch_adamw(regression_problem):
    network, inputs, targets = regression_problem
    reference = copy.deepcopy(network)
    optimizer = torch.optim.AdamW(reference.parameters(), 0.01, betas=(0.9, 0.99), weight_decay=0.1)
    for _ in range(20):
        optimizer.zero_grad()
        functional.mse_loss(reference(inputs), targets).backward()
        optimizer.step()
    losses = run_training_loop(
        network,
        itertools.repeat((inputs, targets)),
        create_mse_loss(network),
        TrainingSchedule(20, 0.01, weight_decay=0.1, one_cycle=False),
        "",
    )
    assert len(losses) == 20
    assert not network.training
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_early_stopping_restores_the_best_weights(regression_problem):
    network, inputs, targets = regression_problem
    scripted_losses = iter([3.0, 1.0, 2.0, 1.5, 0.0])
    snapshots = []

    def compute_validation_loss():
        assert not network.training
        snapshots.append(copy.deepcopy(network.state_dict()))
        return next(scripted_losses)

    early_stopping = EarlyStopping(compute_validation_loss, evaluation_interval=5, max_stalled_evaluations=2)
    losses = run_training_loop(
        network,
        itertools.repeat((inputs, targets)),
        create_mse_loss(network),
        TrainingSchedule(100, 0.01),
        "",
        early_stopping,
    )
    assert len(losses) == 20
    assert early_stopping.losses == {5: 3.0, 10: 1.0, 15: 2.0, 20: 1.5}
    torch.testing.assert_close(network.state_dict(), snapshots[1], rtol=0, atol=0)


def test_moving_average_is_restored_but_does_not_affect_training(regression_problem):
    network, inputs, targets = regression_problem
    reference = copy.deepcopy(network)
    bias_history = []
    schedule = TrainingSchedule(40, 0.05, one_cycle=False)
    recorder = EarlyStopping(lambda: bias_history.append(reference[-1].bias.clone()) or 0.0, evaluation_interval=1)
    expected_losses = run_training_loop(
        reference, itertools.repeat((inputs, targets)), create_mse_loss(reference), schedule, "", recorder
    )
    decreasing_losses = itertools.count(0, -1)
    averaging = EarlyStopping(
        lambda: next(decreasing_losses), evaluation_interval=10, max_stalled_evaluations=1, averaging_steps=5
    )
    assert (
        run_training_loop(
            network, itertools.repeat((inputs, targets)), create_mse_loss(network), schedule, "", averaging
        )
        == expected_losses
    )
    average = bias_history[0]
    for step, bias in enumerate(bias_history, start=1):
        average = average + min(max(1 / 5, 3 / step), 1) * (bias - average)
    torch.testing.assert_close(network[-1].bias, average)


def test_out_of_memory_splits_the_batch_into_micro_batches(regression_problem):
    network, inputs, targets = regression_problem
    reference = copy.deepcopy(network)
    batch_sizes = []

    def compute_loss_of_small_batch(batch):
        if len(batch[0]) > 8:
            raise torch.OutOfMemoryError
        batch_sizes.append(len(batch[0]))
        return create_mse_loss(network)(batch)

    losses = run_training_loop(
        network, itertools.repeat((inputs, targets)), compute_loss_of_small_batch, TrainingSchedule(10, 0.01), ""
    )
    assert losses == pytest.approx(
        run_training_loop(
            reference, itertools.repeat((inputs, targets)), create_mse_loss(reference), TrainingSchedule(10, 0.01), ""
        )
    )
    assert batch_sizes == [8, 8, 7, 7] * 10
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_out_of_memory_at_the_smallest_micro_batch_raises(regression_problem):
    network, inputs, _ = regression_problem

    def raise_out_of_memory(batch):
        raise torch.OutOfMemoryError

    with pytest.raises(TabmendError, match="device='cpu'"):
        run_training_loop(network, [inputs], raise_out_of_memory, TrainingSchedule(1, 0.01), "")


def test_training_does_not_import_torch_dynamo():
    program = (
        "import sys, numpy, tabmend;"
        "tabmend.Embedder(1, epochs=1).fit(numpy.eye(20));"
        "sys.exit('torch._dynamo' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
