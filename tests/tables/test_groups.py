import numpy as np
import pandas as pd
import pytest

from tabmend.tables.frames import convert_to_source
from tabmend.tables.groups import encode_groups, find_group_column


@pytest.mark.parametrize("name", ["article", "Paper ID", "DOI", "Reference", "study_no", "patient_id", "Batch"])
def test_group_column_is_detected_by_name_unless_disabled(name):
    source = convert_to_source(pd.DataFrame({"dose": np.arange(12) % 3, name: np.arange(12) // 3}))
    assert find_group_column(source) == name
    assert find_group_column(source, "None") is None


def test_unique_constant_and_measured_columns_are_not_group_columns():
    frame = pd.DataFrame(
        {"carbon source": list("abc") * 4, "article": range(12), "reference": [1.5, 2.5, 3.5] * 4, "site": "A"}
    )
    assert find_group_column(convert_to_source(frame)) is None


def test_known_groups_keep_their_indices():
    assert encode_groups(pd.Series([7.0, None, 3.0, 9.0]), known_names=["3", "7"]).tolist() == [1, 3, 0, 2]
