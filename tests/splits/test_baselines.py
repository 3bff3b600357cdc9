import numpy as np
import pytest
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

import tabmend
from tabmend.splits.baselines.anchors import choose_anchors
from tabmend.splits.baselines.subsample import assign_by_anchor_vote
from tabmend.splits.dataset import Dataset, EntityAxis, Label
from tabmend.splits.options import Execution, SubsampleConfig
from tabmend.splits.parts import Parts
from tabmend.splits.similarity.cosine import CosineSpace

pytestmark = pytest.mark.filterwarnings("ignore:This .* split leaks", "ignore:The sizes are")


def build_dataset(vectors, labels=()):
    rows = np.arange(len(vectors))
    axis = EntityAxis(name="x", kind="cosine", description="", space=CosineSpace(vectors), entry_items=rows)
    return Dataset(rows, [axis], np.ones(len(rows)), list(labels))


def test_random_split_has_exact_sizes_and_warns_of_leakage(molecules):
    with pytest.warns(UserWarning, match="This random split leaks"):
        result = tabmend.split(molecules, method="random")
    assert result.split.value_counts().tolist() == [700, 200, 100]
    assert result.split[:100].nunique() == 3


def test_scaffold_split_keeps_scaffolds_whole_and_tests_on_rarest(molecules):
    result = tabmend.split(molecules, method="scaffold")
    scaffolds = molecules.smiles.map(MurckoScaffoldSmiles)
    assert result.groupby(scaffolds).split.nunique().max() == 1
    assert scaffolds[result.split == "test"].is_unique


@pytest.mark.parametrize("vote", ["balanced", "majority", "weighted", "closest"])
def test_vote_matches_its_definition(vote):
    rng = np.random.default_rng(0)
    vectors = rng.random((300, 6))
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    fractions = np.array([0.7, 0.2, 0.1])
    anchors = np.arange(0, 300, 4)
    anchor_parts = rng.choice(3, len(anchors), p=fractions)

    expected = dict(zip(anchors, anchor_parts, strict=True))
    for row in sorted(set(range(300)) - set(anchors)):
        similarity = unit_vectors[anchors] @ unit_vectors[row]
        nearest = np.argsort(-similarity)[:5]
        current_fractions = np.bincount(list(expected.values())) / len(expected)
        scores = []
        for part in range(3):
            values = similarity[nearest][anchor_parts[nearest] == part].tolist()
            score_by_vote = {
                "balanced": np.mean(values or [0]) * (fractions[part] / current_fractions[part]) ** 2,
                "majority": (len(values), max(values, default=0)),
                "weighted": sum(1 / (1 - value) for value in values),
                "closest": max(values, default=0),
            }
            scores.append(score_by_vote[vote])
        expected[row] = scores.index(max(scores))

    config = SubsampleConfig(vote=vote)
    actual = assign_by_anchor_vote(
        build_dataset(vectors), anchors, anchor_parts, Parts.from_options(), config, Execution()
    )
    assert actual.tolist() == [expected[row] for row in range(300)]


def test_majority_vote_inflates_train_and_balanced_vote_does_not(molecules):
    def compute_train_fraction(vote):
        return (tabmend.split(molecules, method="subsample", subsample={"vote": vote}).split == "train").mean()

    assert compute_train_fraction("majority") > 0.74
    assert abs(compute_train_fraction("balanced") - 0.7) < 0.02


@pytest.mark.parametrize("seed", range(5))
def test_stratified_anchors_keep_prevalence_of_rare_label(seed):
    y = (np.arange(400) % 20 == 3).astype(float)
    dataset = build_dataset(np.ones((400, 2)), [Label("y", y, ["0", "1"])])
    anchors = choose_anchors(dataset, SubsampleConfig(), Execution(seed))
    assert len(set(anchors)) == 100
    assert y[anchors].sum() == 5


def test_maxmin_anchors_cover_every_cluster():
    clusters = np.repeat(np.arange(5), [150, 44, 2, 2, 2])
    dataset = build_dataset(np.eye(5)[clusters] + 0.01 * np.random.default_rng(0).random((200, 5)))
    anchors = choose_anchors(dataset, SubsampleConfig("maxmin", anchors=0.025), Execution())
    assert sorted(clusters[anchors]) == [0, 1, 2, 3, 4]


def test_kmeans_anchors_are_nearest_to_centroids():
    dataset = build_dataset(np.array([[9, 0], [10, 0], [11, 0], [0, 9], [0, 10], [0, 11]], float))
    assert choose_anchors(dataset, SubsampleConfig("kmeans", anchors=1 / 3), Execution()).tolist() == [1, 4]
