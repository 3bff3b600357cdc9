"""Detecting what to compare in each kind of table, and validating the options."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import scale

import tabmend
from tabmend import TabmendError
from tabmend.core.errors import ParameterError


def get_detection_note(table):
    return tabmend.audit(table, np.resize(["train", "test"], len(table))).notes[0]


def test_smiles_column_is_detected_among_short_codes(molecules):
    table = pd.DataFrame({"activity": ["CI", "CO"] * 25, "remark": "N of one", "structure": molecules.smiles[:50]})
    assert 'molecules in "structure"' in get_detection_note(table)
    with pytest.raises(TabmendError, match="several columns could be compared: structure, product"):
        get_detection_note(table.assign(product=table.structure))


def test_formulations_are_compared_by_shared_composition(find_cross_maximum):
    rng = np.random.default_rng(0)
    compositions = rng.dirichlet(np.full(30, 0.1), 40)[rng.integers(40, size=200)] * rng.uniform(0.7, 1, (200, 30))
    compositions /= compositions.sum(axis=1, keepdims=True)
    similarity = np.minimum(compositions[:, None], compositions).sum(axis=2)
    table = pd.DataFrame(100 * compositions).add_prefix("oxide ").assign(celsius=rng.uniform(900, 1500, 200))
    assert "formulations (30 ingredients)" in get_detection_note(table)
    assert find_cross_maximum(similarity, tabmend.split(table).split) <= 0.7

    long_table = table.drop(columns="celsius").rename(index="glass {}".format).melt(ignore_index=False).reset_index()
    parts_by_formulation = tabmend.split(long_table).groupby("index", sort=False).split
    assert parts_by_formulation.nunique().max() == 1
    assert find_cross_maximum(similarity, parts_by_formulation.first()) <= 0.7


def test_measurements_are_standardized_and_embeddings_are_not(find_cross_maximum):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(50, 16))[rng.integers(50, size=200)] + 0.3 * rng.normal(size=(200, 16))
    assert find_cross_maximum(cosine_similarity(vectors), tabmend.split(vectors).split) <= 0.7
    assert "standardized" not in get_detection_note(vectors)

    measurements = pd.DataFrame(vectors * np.geomspace(1, 1e4, 16) + 500, columns=list("abcdefghijklmnop"))
    result = tabmend.split(measurements.assign(id=range(200), remark="text"))
    assert find_cross_maximum(cosine_similarity(scale(measurements)), result.split) <= 0.7
    assert "16 columns (a, b, c and 13 more), standardized" in get_detection_note(measurements.assign(id=range(200)))


def test_precomputed_fingerprints_give_same_clusters_as_smiles(molecules, compute_bits):
    smiles = molecules.smiles[:200]
    assert tabmend.split(compute_bits(smiles)).cluster.equals(tabmend.split(smiles).cluster)


def test_grouped_measurements_are_clustered_by_group_alone():
    table = pd.DataFrame({"patient": np.arange(200) // 2, "age": np.arange(200) % 7 + 0.5})
    assert tabmend.split(table, group="patient").cluster.tolist() == table.patient.tolist()


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("threshold", 70), ("ratios", (1, 2, 3, 4)), ("ratios", (100, 0, 0)), ("folds", 1), ("method", "best")],
)
def test_invalid_value_raises_parameter_error(molecules, parameter, value):
    with pytest.raises(ParameterError) as error:
        tabmend.split(molecules[:30], **{parameter: value})
    assert error.value.parameter == parameter
    assert error.value.value == value
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)  # As from a worker process.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 70}, r"in \(0, 1\)"),
        ({"ratios": (80, 20), "folds": 5}, "ratios and folds are mutually exclusive"),
        ({"folds": 1}, "from 2 to 100"),
        ({"folds": 50}, "30 valid rows cannot fill 50 parts"),
        ({"stratify": "nitrogn"}, "stratify.*nitrogen"),
        ({"method": "best"}, "one of graph, random"),
        ({"subsample": {"vote": "majority"}}, "need method='subsample'"),
        ({"method": "subsample", "group": "length"}, "and no groups"),
        ({"similarity": "none"}, "nothing to keep together"),
        ({"similarity": "sequences"}, "no column looks like sequences"),
        ({"on": ["smiles", "length"]}, '"length" holds neither'),
        ({"on": "length", "similarity": "molecules"}, "no SMILES that can be parsed"),
        ({"ignore": ["smiles", "nitrogen", "length"]}, "no SMILES, sequences, ingredients or numbers"),
        ({"pairs": [("nobody", "else")]}, '"nobody" is not in'),
        ({"pairs": [(1, 0, 95)]}, "Divide percentages"),
    ],
)
def test_invalid_request_raises_with_remedy(molecules, options, message):
    with pytest.raises(TabmendError, match=message):
        tabmend.split(molecules[:30], **options)


def test_short_texts_are_detected_in_single_column():
    assert "molecules" in get_detection_note(["C", "CC", "CO", "N"])
    assert "the sequences" in get_detection_note(["GLFDIK", "KWKLFK", "ALWKTM", "GIGAVL"])


def test_numbered_columns_of_different_scales_are_standardized():
    matrix = np.random.default_rng(0).normal(size=(50, 8)) * [1, 1, 1, 1, 1, 1, 1, 1000]
    assert "standardized" in get_detection_note(matrix)
