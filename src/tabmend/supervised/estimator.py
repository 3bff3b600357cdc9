"""The base class of the classifier and the regressor: using a split column, and the table of predictions."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.features.dataset import Dataset
from tabmend.features.estimator import NetworkEstimator, check_length
from tabmend.features.split_assignment import SplitAssignment, find_split_columns
from tabmend.preprocessing.matrices import to_dense
from tabmend.supervised.applicability_domain import ApplicabilityDomain
from tabmend.tables.frames import convert_to_source, has_column_names
from tabmend.tables.kinds import to_name_tuple

SIMILARITY_COLUMN = "similarity"
OUTSIDE_COLUMN = "outside"
NO_MOLECULE_FLAG = "no readable SMILES"


@dataclass(kw_only=True, repr=False, eq=False)
class SupervisedEstimator(NetworkEstimator):
    """A model of one or several targets.

    Parameters
    ----------
    refit
        With a split into train, val and test: train the final model on all rows.
    """

    refit: bool = False

    if TYPE_CHECKING:
        domain_: ApplicabilityDomain | None = field(init=False)
        similarity_threshold_: float = field(init=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict_table(self, X: Any) -> pd.DataFrame:
        """Return the columns that the command `predict` adds, with a row for each row of `X`."""
        dataset = self._prepare_dataset(X)
        domain = getattr(self, "domain_", None)
        if domain is None:
            table = self._predict_columns(dataset, None)
        else:
            similarity = self._compute_similarity(dataset)
            table = self._predict_columns(dataset, similarity)
            table[SIMILARITY_COLUMN] = similarity
            unusable_mask = dataset.find_unusable_rows()
            table = table.mask(np.broadcast_to(unusable_mask[:, None], table.shape))
            flags = domain.flag_rows(dataset, similarity, self.similarity_threshold_)
            table[OUTSIDE_COLUMN] = np.where(unusable_mask, NO_MOLECULE_FLAG, flags)
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) and len(X) == len(table) else table

    def describe_contents(self) -> str:
        """Return a sentence on what a model file discloses of the training table."""
        if (domain := getattr(self, "domain_", None)) is None:
            return super().describe_contents()
        rows = format_count(domain.stored_rows.shape[0], "training row")
        return f"It holds the inputs of {rows}. Share it as you would the table."

    def _compute_similarity(self, dataset: Dataset) -> np.ndarray:
        assert self.domain_ is not None
        return np.concatenate([self.domain_.compute_similarity(to_dense(batch)) for batch in dataset.iter_batches()])

    @abstractmethod
    def _predict_columns(self, dataset: Dataset, similarity: np.ndarray | None) -> pd.DataFrame:
        """Return the columns of `predict_table` that belong to the targets."""

    def _resolve_groups_and_split(
        self, X: Any, dataset: Dataset, groups: Any, split: Any, target_names: Sequence[str]
    ) -> tuple[np.ndarray, SplitAssignment | None]:
        """Return the group and the partition of each record. If `groups` or `split` is None, it is detected in `X`."""
        record_indices = dataset.record_indices
        record_groups = self._resolve_groups(X, groups, len(dataset), target_names)[record_indices]
        if split is None and has_column_names(X) and self.long is None:
            source = convert_to_source(X).with_declared_kinds(self.types)
            ignored_names = source.find_columns(to_name_tuple(self.ignore), format_parameter("ignore"))
            split_column, _ = find_split_columns(source, [*target_names, *ignored_names])
            split = None if split_column is None else SplitAssignment.from_source(source, split_column)
        elif split is not None and not isinstance(split, SplitAssignment):
            split = SplitAssignment.from_values(split)
        if split is None:
            return record_groups, None
        check_length("split", len(split.partitions), len(dataset))
        return record_groups, split.select_rows(record_indices)

    @property
    def _feature_count(self) -> int:
        return self.settings_.hidden[-1]
