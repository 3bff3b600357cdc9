import copy

import numpy as np
import pytest
import torch
from torch import nn

from tabmend.study import Procedure, build_network, evaluate, hide_cells, predict, train_network
from tabmend.study.stack import NetworkStack, pad_to_alignment
from tabmend.study.training import CorruptionSampler, TrainingJob, train_stack

FLOAT32_PROCEDURE = Procedure(precision="float32")
CPU = torch.device("cpu")


def run_reference_step(network, optimizer, inputs, targets, mask, loss_scale=1.0):
    """Take one step with PyTorch's own layers and optimizer. Return the loss, and the gradient norm before clipping."""
    loss = loss_scale * nn.functional.mse_loss(network(inputs)[mask], targets[mask])
    optimizer.zero_grad()
    loss.backward()
    gradient_norm = nn.utils.clip_grad_norm_(network.parameters(), 1.0)
    optimizer.step()
    return loss.item(), gradient_norm.item()


def sample_batches(case, epoch_count=2):
    """Yield the inputs, the targets and the loss weights of each epoch, as unpadded arrays."""
    sampler = CorruptionSampler([case], CPU, torch.float32)
    for _ in range(epoch_count):
        sampler.resample()
        yield [tensor[:, 0, : case.hidden.shape[1]].numpy().copy() for tensor in sampler.build_batch()]


def test_network_has_the_architecture_of_the_paper():
    network = build_network(382, 512)
    layer_types = [nn.Linear, nn.BatchNorm1d, nn.LeakyReLU] * 2 + [nn.Linear, nn.Sigmoid]
    assert all(isinstance(layer, layer_type) for layer, layer_type in zip(network, layer_types, strict=True))
    assert [tuple(network[index].weight.shape) for index in (0, 3, 6)] == [(512, 382), (512, 512), (382, 512)]
    assert network[2].negative_slope == network[5].negative_slope == 0.2
    assert network[0].weight.std().item() == pytest.approx(nn.Linear(382, 512).weight.std().item(), rel=0.02)


@pytest.mark.parametrize("protocol", ["held-out", "paper"])
def test_stacked_training_matches_separate_reference_training(table, device, protocol):
    procedure = Procedure(protocol, precision="float32")
    column_count = len(table.columns)
    cases = [hide_cells(table, missingness, seed, procedure) for missingness, seed in [(0.1, 1), (0.2, 1), (0.1, 2)]]
    jobs = [
        TrainingJob(build_network(column_count, 16, case.seed), case, learning_rate)
        for learning_rate in (1e-2, 1e-4)
        for case in cases
    ]
    checkpoints = list(train_stack(jobs, [4, 12], device))
    expected_order = [(job_index, epoch) for epoch in (4, 12) for job_index in range(len(jobs))]
    assert [(checkpoint.job_index, len(checkpoint.losses)) for checkpoint in checkpoints] == expected_order

    for job_index, job in enumerate(jobs):
        network = copy.deepcopy(job.network).to(device)
        optimizer = torch.optim.Adam(network.parameters(), job.learning_rate)
        sampler = CorruptionSampler([job.case], device, torch.float32)
        losses = []
        for checkpoint in checkpoints[job_index :: len(jobs)]:
            while len(losses) < len(checkpoint.losses):
                sampler.resample()
                inputs, targets, loss_weights = (tensor[:, 0, :column_count] for tensor in sampler.build_batch())
                loss, _ = run_reference_step(network.train(), optimizer, inputs, targets, loss_weights > 0)
                losses.append(loss)
            np.testing.assert_allclose(checkpoint.losses, losses, rtol=1e-4)
            np.testing.assert_allclose(checkpoint.y_pred, predict(network, job.case), rtol=1e-3, atol=1e-3)


def test_gradients_are_clipped_separately_for_each_network():
    rng = torch.Generator().manual_seed(0)
    networks = [build_network(5, 8, seed) for seed in (0, 1)]
    stack = NetworkStack(networks, [1e-2, 1e-2], CPU, torch.float32)
    optimizers = [torch.optim.Adam(network.parameters(), 1e-2) for network in networks]
    # Adam is invariant to a constant factor, so only a varying loss scale shows whether gradients were clipped.
    for loss_scales in ([300.0, 1.0], [1.0, 1.0], [50.0, 1.0], [1.0, 1.0]):
        inputs, targets = torch.rand(2, 30, 2, 5, generator=rng)
        loss_weights = torch.tensor(loss_scales)[:, None].expand(30, 2, 5) / 150
        stack.step(pad_to_alignment(inputs), pad_to_alignment(targets), pad_to_alignment(loss_weights))
        for index, loss_scale in enumerate(loss_scales):
            mask = loss_weights[:, index] > 0
            _, gradient_norm = run_reference_step(
                networks[index], optimizers[index], inputs[:, index], targets[:, index], mask, loss_scale
            )
            assert (gradient_norm > 1) == (loss_scale > 1)
    for network, state_dict in zip(networks, stack.copy_state_dicts(), strict=True):
        for name, expected in network.state_dict().items():
            if expected.is_floating_point():
                torch.testing.assert_close(state_dict[name], expected, rtol=1e-4, atol=1e-5)


def test_held_out_protocol_zeroes_a_new_mask_of_observed_cells_each_epoch(table):
    case = hide_cells(table, missingness=0.2, seed=0, procedure=Procedure(noise_std=0))
    (inputs, targets, loss_weights), (_, _, next_loss_weights) = sample_batches(case)
    mask = loss_weights > 0
    assert mask[~case.hidden].mean() == pytest.approx(0.2, abs=0.03)
    assert not mask[case.hidden].any()
    assert (mask != (next_loss_weights > 0)).mean() > 0.2
    assert not inputs[mask | case.hidden].any()
    np.testing.assert_array_equal(inputs[~mask], targets[~mask])


def test_paper_protocol_computes_the_loss_on_the_scored_cells(table):
    case = hide_cells(table, missingness=0.2, seed=0, procedure=Procedure("paper"))
    y_true = table.amounts[case.hidden]
    for _, targets, loss_weights in sample_batches(case):
        np.testing.assert_array_equal(loss_weights > 0, case.hidden)
        np.testing.assert_allclose(case.unscale_predictions(targets[case.hidden]), y_true, atol=1e-4)


def test_noise_has_the_configured_std_and_is_clipped(table):
    case = hide_cells(table, missingness=0.01, seed=0)
    inputs, targets, _ = next(sample_batches(case))
    assert (inputs.min(), inputs.max()) == (0, 1)
    rectified_normal_mean = 0.1 / np.sqrt(2 * np.pi)
    assert inputs[targets == 0].mean() == pytest.approx(rectified_normal_mean, rel=0.08)


def test_diverged_network_does_not_affect_its_stack(table, device):
    case = hide_cells(table, missingness=0.1, seed=0, procedure=FLOAT32_PROCEDURE)
    network = build_network(len(table.columns), 8)
    stable_job = TrainingJob(network, case, learning_rate=1e-2)
    diverged, stable = train_stack([TrainingJob(network, case, learning_rate=1e30), stable_job], [8], device)
    (expected,) = train_stack([stable_job], [8], device)
    assert np.isnan(diverged.y_pred).all()
    np.testing.assert_allclose(stable.y_pred, expected.y_pred, rtol=1e-3, atol=1e-3)


def test_bfloat16_changes_mean_r2_by_less_than_the_std_over_seeds(table, device, monkeypatch):
    monkeypatch.setattr("tabmend.study.training.supports_bfloat16", lambda device: True)

    def train_and_score(procedure, seed):
        case = hide_cells(table, 0.1, seed, procedure)
        network = build_network(len(table.columns), 32, seed)
        train_network(network, case, learning_rate=1e-2, epochs=120, device=device.type)
        return evaluate(table, case, predict(network, case))["r2"]

    bfloat16_scores = np.array([train_and_score(Procedure(), seed) for seed in (1, 2, 3)])
    float32_scores = np.array([train_and_score(FLOAT32_PROCEDURE, seed) for seed in (1, 2, 3)])
    assert float32_scores.mean() > 0.4
    assert 0 < abs(bfloat16_scores.mean() - float32_scores.mean()) < float32_scores.std(ddof=1)
