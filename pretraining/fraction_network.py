"""Pretrain the fraction network on simulated tables, and write its weights into the package.

    python pretraining/fraction_network.py

Run it after any change to the features or the network.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch
from joblib import Memory, Parallel, delayed
from safetensors.numpy import save_file
from scipy import sparse
from simulated_tables import simulate_missing_mask, simulate_table

from tabmend.core.jobs import limit_jobs
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.features import NetworkInputs, concatenate_inputs
from tabmend.impute.formulations.fraction_network import PRETRAINED_WEIGHTS_PATH, FractionNetwork
from tabmend.impute.formulations.grouping import infer_missingness_types
from tabmend.impute.formulations.imputer import SUBTRACTION_CLOSURE_RATE
from tabmend.impute.formulations.masking import MissingnessModel
from tabmend.impute.formulations.neighbors import CompositionIndex
from tabmend.impute.formulations.networks import CompositionNetworks
from tabmend.impute.options import ComputeOptions
from tabmend.nn.training import TrainingSchedule
from tabmend.persistence.weights import get_weights
from tabmend.stats.folds import shuffle_group_indices

CANDIDATE_COUNT = 10
MAX_ROWS_PER_TABLE = 1200
NO_TOTAL_PROBABILITY = 0.06
GROUP_COLUMN_PROBABILITY = 0.75
SERIES_OFFSET_PER_TABLE = 100_000  # keeps the series of different tables distinct


def build_training_set(seed: int) -> tuple[NetworkInputs[np.ndarray], np.ndarray]:
    """Return the network inputs and targets for one simulated table, computed as for a real table."""
    rng = np.random.default_rng(seed)
    fractions, sources = simulate_table(rng)
    if rng.random() < NO_TOTAL_PROBABILITY:
        fractions = fractions * rng.uniform(0.1, 0.65, sources.max() + 1)[sources, None]
    missing_mask = simulate_missing_mask(fractions > 0, sources, rng)
    compositions = Compositions.from_matrix(sparse.csr_array(np.where(missing_mask, np.nan, fractions)))
    has_group_column = rng.random() < GROUP_COLUMN_PROBABILITY
    if has_group_column:
        compositions = compositions.with_groups(sources)
    compositions = infer_missingness_types(compositions, compositions.missing_mask, infer_groups=not has_group_column)
    compositions = replace(compositions, holdout_units=shuffle_group_indices(compositions.groups, rng))
    index = CompositionIndex(compositions, compositions.compute_closure_rate() > SUBTRACTION_CLOSURE_RATE)
    missingness = MissingnessModel.fit(compositions, compositions.missing_mask)
    step_factor = rng.uniform(0.25, 0.6)
    row_count = min(MAX_ROWS_PER_TABLE, 5 * len(compositions))
    torch.set_num_threads(1)
    with limit_jobs(1):
        options = ComputeOptions(device="cpu")
        networks = CompositionNetworks.fit_autoencoders(compositions, missingness, step_factor, rng, options)
        inputs, y_true = networks.build_training_set(index, missingness, row_count, CANDIDATE_COUNT, rng)
    series = np.where(inputs.series < 0, -1, inputs.series + SERIES_OFFSET_PER_TABLE * seed)
    return inputs._replace(series=series), y_true


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=600)
    parser.add_argument("--steps", type=int, default=7000)
    parser.add_argument("--cache", help="a directory that caches the training sets between runs")
    arguments = parser.parse_args()
    build_cached = Memory(arguments.cache, verbose=0).cache(build_training_set)
    training_sets = Parallel(n_jobs=-1)(delayed(build_cached)(seed) for seed in range(arguments.tables))
    inputs = concatenate_inputs([table_inputs for table_inputs, _ in training_sets])
    y_true = np.concatenate([table_targets for _, table_targets in training_sets])

    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = FractionNetwork(covariate_count=0)
    schedule = TrainingSchedule(arguments.steps, 6e-3, weight_decay=0.05)
    losses = network.fit(inputs, y_true, schedule, np.random.default_rng(0))
    save_file(get_weights(network), PRETRAINED_WEIGHTS_PATH)
    print(f"{len(y_true):,} rows; final loss {np.mean(losses[-500:]):.4f}")


if __name__ == "__main__":
    main()
