import numpy as np
import pandas as pd
import pytest

import tabmend
from tabmend import TabmendError

DAYS = np.random.default_rng(0).permutation(200)
DATES = pd.Timestamp("2019-11-20") + pd.to_timedelta(DAYS, "D")
EXPECTED_PARTS = np.select([DAYS < 140, DAYS < 180], ["train", "val"], "test")


@pytest.mark.parametrize(
    "times", [DATES.strftime("%Y-%m-%d"), DATES.strftime("%d/%m/%Y"), DAYS, [f"CPD-{day}" for day in DAYS]]
)
def test_earliest_rows_train_and_leakage_is_reported(run_command, molecules, similarity, times):
    molecules[:200].assign(made=times).to_csv("in.csv", index=False)
    output = run_command("split", "in.csv", "-o", "out.csv", "--time", "made", "--threshold", 0.5).out
    assert pd.read_csv("out.csv").split.tolist() == EXPECTED_PARTS.tolist()
    nearest = similarity[:200, :200][EXPECTED_PARTS == "test"][:, EXPECTED_PARTS == "train"].max(axis=1)
    assert f"Warning: Leakage: {(nearest > 0.5).sum()} of 20 rows in test" in output
    assert f"similarity is {nearest.mean():.2f}" in output


@pytest.mark.filterwarnings("ignore:Leakage")
def test_row_with_missing_time_is_invalid(molecules):
    table = molecules[:201].assign(week=[*(DAYS // 10), None])
    with pytest.warns(UserWarning, match='1 invalid row, with no "week": row 200'):
        assert tabmend.split(table, time="week").split.tolist() == [*EXPECTED_PARTS, "invalid"]


def test_coarse_times_raise_with_feasible_ratios(molecules):
    with pytest.raises(TabmendError, match=r"same time stay together\. Pass ratios=\(50, 25, 25\)"):
        tabmend.split(molecules[:200].assign(year=2020 + np.maximum(DAYS // 50, 1)), time="year")


def test_unparsable_time_is_located(molecules):
    with pytest.raises(TabmendError, match='row 3, column "made"'):
        tabmend.split(molecules[:5].assign(made=["2020-01-01", "2020-01-02", "2020-01-03", "soon", None]), time="made")


def test_group_is_assigned_by_earliest_time():
    table = pd.DataFrame({"patient_id": np.arange(100) // 2, "day": np.arange(100) // 2 + np.resize([0, 3], 100)})
    with pytest.warns(UserWarning, match="3 rows later than the start of the next part"):
        result = tabmend.split(table, time="day", ratios=(80, 20))
    assert result.split.tolist() == ["train"] * 80 + ["test"] * 20


def test_temporal_split_needs_no_comparable_column():
    result = tabmend.split(pd.DataFrame({"day": DAYS, "remark": "none"}), time="day")
    assert result.split.tolist() == EXPECTED_PARTS.tolist()
