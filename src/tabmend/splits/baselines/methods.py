"""Dispatch to a baseline by name."""

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.splits.baselines.anchors import choose_anchors
from tabmend.splits.baselines.datasail import split_by_datasail
from tabmend.splits.baselines.simple import split_at_random, split_by_scaffold
from tabmend.splits.baselines.subsample import split_by_subsample
from tabmend.splits.dataset import Dataset
from tabmend.splits.options import Execution, Method, SubsampleConfig
from tabmend.splits.parts import Parts


def split_by_baseline(
    method: Method, dataset: Dataset, parts: Parts, threshold: float, subsample: SubsampleConfig, execution: Execution
) -> np.ndarray:
    """Return each row's part."""
    if method == "random":
        return split_at_random(dataset, parts, execution)
    if method == "scaffold":
        return split_by_scaffold(dataset, parts, execution)
    if not dataset.has_one_column:
        raise TabmendError(
            f"{format_parameter('method', method)} supports one compared column and no groups. Use the default method."
        )
    if method == "datasail":
        return split_by_datasail(dataset, parts, execution)
    anchors = choose_anchors(dataset, subsample, execution)
    return split_by_subsample(dataset, anchors, parts, threshold, subsample, execution)
