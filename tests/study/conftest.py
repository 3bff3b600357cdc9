import pytest
import torch

from tabmend.impute.simulate import printed_formulations
from tabmend.study import Grid, load_table


@pytest.fixture(scope="session")
def frame():
    return printed_formulations(rows=90, seed=1)


@pytest.fixture(scope="session")
def table(frame):
    return load_table(frame)


@pytest.fixture(scope="session")
def small_grid():
    return Grid(
        missingness=[0.1],
        seeds=[1, 2],
        learning_rates=[1e-2, 1e-3],
        neuron_sizes=[8],
        epochs=[3, 6],
        k_neighbors=[2, 5],
        metrics=["cosine"],
        baselines=["zero", "mean"],
    )


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return torch.device(request.param)
