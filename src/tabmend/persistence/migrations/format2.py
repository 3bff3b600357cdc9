"""Migration from model format 2 to 3."""

import numpy as np

from tabmend.persistence.container import State


def migrate_format_2(state: State, kind: str) -> State:
    """Return `state` in format 3."""
    if kind == "MixedModel":
        migrate_format_2(state["regressor"], "StackedRegressor")
    elif kind == "StackedRegressor":
        state["blends"] = [ensemble | {"unlike": None, "handover": None} for ensemble in state["blends"]]
    elif kind == "Imputer" and state["method"] == "dae":
        if state["columns"]:
            state["columns"]["model"]["shape"] |= {"blocks": 2, "most_bins": 32}
        if state["ingredients"]:
            for member in state["ingredients"]["model"].get("members", []):
                member["autoencoders"] = _split_dense_layers(member["autoencoders"])
    return state


def _split_dense_layers(weights: State) -> State:
    """Split the autoencoders' one input matrix and one output matrix into per-ingredient embeddings."""
    _, ingredient_count, hidden_size = weights["named"].shape
    boundaries = [ingredient_count, 2 * ingredient_count]
    use_weights, root_weights, residual_weights = np.split(weights["weights.0"], boundaries, axis=1)
    logit_weights, *amount_weights = np.split(weights["weights.2"], 3, axis=2)
    logit_biases, *amount_biases = np.split(weights["biases.2"], 3, axis=2)
    return {name: weights[name] for name in ("biases.0", "biases.1", "weights.1")} | {
        "read_amounts": np.stack([use_weights, root_weights], axis=2).reshape(-1, hidden_size),
        "read_names": weights["named"].reshape(-1, hidden_size),
        "read_context": weights["context"],
        "weights.0": residual_weights,
        "weights.2": logit_weights,
        "biases.2": logit_biases,
        "write_amounts": np.stack(amount_weights, axis=3).transpose(0, 2, 3, 1).reshape(-1, 2, hidden_size),
        "amount_biases": np.stack(amount_biases, axis=3).reshape(-1, 2),
    }
