"""The cell detectors of ordinary columns, without the row scores, which take most of a check's time."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tabmend.check.cells.checker import CellChecker
from tabmend.check.cells.tails import ResidualSample, fit_residual_distributions
from tabmend.check.detections import Cause
from tabmend.tables.schema import Schema


class Diagnosis(NamedTuple):
    cause: Cause
    expected: object  # None if it is unknown or missing


def fit_checker(table, group_column=None, false_alarm_rate=0.01):
    schema = Schema(Schema.infer(table, {group_column: "category"} if group_column else {}).modeled_columns)
    return CellChecker.fit(table, schema, group_column, false_alarm_rate, np.random.default_rng(0))


def diagnose_cells(table, new_rows=None, **options):
    """Fit to `table`, and return the diagnoses of its flagged cells, or those of `new_rows`, by (row, column)."""
    diagnoses = {}
    for cell in fit_checker(table, **options).flag_cells(table if new_rows is None else new_rows):
        expected = None if np.isnan(cell.expected) else cell.column.decode(np.array([cell.expected]))[0]
        diagnoses[cell.row_index, cell.column.name] = Diagnosis(cell.cause, expected)
    return diagnoses


def list_repaired_cells(diagnoses):
    return [location for location, diagnosis in diagnoses.items() if diagnosis.cause.is_repairable]


def simulate_cohort(row_count=600):
    rng = np.random.default_rng(1)
    diastolic = rng.normal(80, 10, row_count)
    drinker_mask = rng.random(row_count) < 0.5
    return pd.DataFrame(
        {
            "age": rng.integers(30, 75, row_count).astype(float),
            "sex": rng.choice(["female", "male"], row_count),
            "treated": rng.integers(2, size=row_count),
            "drinker": np.where(drinker_mask, "yes", "no"),
            "drinks a week": drinker_mask * rng.integers(1, 40, row_count),
            "systolic": (1.4 * diastolic + rng.normal(20, 9, row_count)).round(),
            "diastolic": diastolic.round(),
            "Creatinine": np.exp(rng.normal(np.log(80), 0.18, row_count)).round(),
            "temperature": rng.normal(37, 0.5, row_count).round(1),
            "crp": np.exp(rng.normal(1, 1.2, row_count)).round(2),
        }
    )


def test_checker_flags_each_error_type_with_its_cause_and_no_other_cell():
    clean = simulate_cohort()
    table = clean.copy()
    abstainer_row = int(clean.index[clean.drinker == "no"][-1])
    table.loc[1, "age"] = -9
    table.loc[2, "systolic"] = 999
    table.loc[3, "treated"] = 3
    table.loc[4, "sex"] = "femal"
    table.loc[5, "Creatinine"] = 0.9
    table.loc[6, "temperature"] = 98.6
    table.loc[7, "temperature"] = 3.68
    table.loc[8, ["systolic", "diastolic"]] = [85, 140]
    table.loc[9, "diastolic"] = 301
    table.loc[abstainer_row, "drinks a week"] = 12
    diagnoses = diagnose_cells(table)
    assert diagnoses.pop((9, "diastolic")) == (Cause.UNKNOWN, pytest.approx(clean.diastolic[9], abs=15))
    assert diagnoses == {
        (1, "age"): (Cause.SENTINEL, None),
        (2, "systolic"): (Cause.SENTINEL, None),
        (3, "treated"): (Cause.INVALID_CODE, None),
        (4, "sex"): (Cause.INVALID_CODE, "female"),
        (5, "Creatinine"): (Cause.WRONG_UNIT, 80),
        (6, "temperature"): (Cause.WRONG_UNIT, 37),
        (7, "temperature"): (Cause.DECIMAL_SHIFT, 36.8),
        (8, "systolic"): (Cause.ADJACENT_COLUMN, 140),
        (8, "diastolic"): (Cause.ADJACENT_COLUMN, 85),
        (abstainer_row, "drinks a week"): (Cause.CONTRADICTION, 0),
    }
    assert diagnose_cells(clean) == {}


def test_checker_flags_new_rows_against_training_table():
    clean = simulate_cohort()
    new_rows = clean[:4].copy()
    new_rows.loc[0, "age"] = 999
    new_rows.loc[1, "treated"] = 2
    new_rows.loc[2, "sex"] = "X"
    new_rows.loc[3, "temperature"] = 371
    assert diagnose_cells(clean, new_rows) == {
        (0, "age"): (Cause.SENTINEL, None),
        (1, "treated"): (Cause.INVALID_CODE, None),
        (2, "sex"): (Cause.INVALID_CODE, None),
        (3, "temperature"): (Cause.DECIMAL_SHIFT, 37.1),
    }


def test_decimal_shift_is_repaired_in_table_of_fifteen_rows():
    table = pd.DataFrame(np.random.default_rng(0).normal(80, 3, (15, 4)).round(1)).add_prefix("x")
    table.loc[2, "x1"] = 815
    assert diagnose_cells(table) == {(2, "x1"): (Cause.DECIMAL_SHIFT, 81.5)}


def test_cluster_in_second_unit_is_converted_completely():
    clean = simulate_cohort()
    table = clean.assign(Creatinine=clean.Creatinine.where(clean.index >= 150, (clean.Creatinine / 88.42).round(2)))
    diagnoses = diagnose_cells(table)
    assert list(diagnoses) == [(row_index, "Creatinine") for row_index in range(150)]
    assert {diagnosis.cause for diagnosis in diagnoses.values()} == {Cause.WRONG_UNIT}
    repaired = [diagnosis.expected for diagnosis in diagnoses.values()]
    assert repaired == pytest.approx(clean.Creatinine[:150].tolist(), abs=1)


def test_wrong_unit_under_unknown_column_name_is_flagged_without_cause():
    table = simulate_cohort().rename(columns={"Creatinine": "marker"})
    table.loc[:5, "marker"] = (table.marker[:6] / 18).round(1)
    causes = {location: diagnosis.cause for location, diagnosis in diagnose_cells(table).items()}
    assert causes == {(row_index, "marker"): Cause.UNKNOWN for row_index in range(6)}


def test_low_tablet_weight_is_not_converted_from_kilograms_to_pounds():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"weight": rng.normal(250, 3, 200), "friability": rng.normal(0.5, 0.1, 200)}).round(2)
    table.loc[0, "weight"] = 113.4
    assert diagnose_cells(table)[0, "weight"].cause is Cause.UNKNOWN


def test_tenfold_doses_of_one_rare_drug_are_not_repaired():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"drug": rng.choice(list("ABCDEF"), 300), "dose": rng.normal(20, 1, 300).round(1)})
    table.loc[:2, "drug"] = "G"
    table.loc[:2, "dose"] = [195, 204, 211]
    assert list_repaired_cells(diagnose_cells(table)) == []


@pytest.mark.parametrize(
    "values",
    [
        np.r_[np.linspace(90, 99.5, 90).round(1), [99.9] * 10],  # purity
        np.resize([-1, 0, 1], 90),  # a coded factor
        np.resize([-1, 1, 1], 90),
        np.resize([1, 3, 9], 90),
        np.resize([10, 50, 99], 90),
        np.r_[np.arange(-12, 30), [-9] * 3],
        np.r_[np.geomspace(100, 40_000, 95).round(), [99_999] * 5],  # a cap
    ],
)
def test_real_values_that_resemble_sentinels_are_not_repaired(values):
    assert list_repaired_cells(diagnose_cells(pd.DataFrame({"x": values}))) == []


def test_violations_of_group_constant_and_date_order_are_contradictions():
    rng = np.random.default_rng(0)
    admitted = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=400), "D")
    table = pd.DataFrame(
        {
            "patient": np.arange(400) // 4,
            "sex": np.repeat(rng.choice(["F", "M"], 100), 4),
            "admitted": admitted,
            "discharged": admitted + pd.to_timedelta(rng.integers(15, size=400), "D"),
        }
    )
    true_sex = table.sex[9]
    table.loc[9, "sex"] = "F" if true_sex == "M" else "M"
    table.loc[30, "discharged"] = admitted[30] - pd.Timedelta(days=3)
    assert diagnose_cells(table, group_column="patient") == {
        (9, "sex"): (Cause.CONTRADICTION, true_sex),
        (30, "discharged"): (Cause.CONTRADICTION, None),
    }


@pytest.mark.parametrize("distribution", [stats.lognorm(1.5), stats.t(3), stats.pareto(1.5), stats.nbinom(0.5, 0.2)])
def test_false_alarm_rate_holds_for_wide_heavy_tailed_table(distribution):
    diagnoses = diagnose_cells(pd.DataFrame(distribution.rvs((500, 200), random_state=0).round(3)).add_prefix("x"))
    assert len({row_index for row_index, _ in diagnoses}) <= 5
    assert list_repaired_cells(diagnoses) == []


def test_rare_codes_above_false_alarm_rate_are_counted_and_listed_only_at_higher_rate():
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(500, 30))).add_prefix("q")
    for index in range(30):
        table.iloc[index, index] = 2
    flagged_count = len(diagnose_cells(table))
    assert flagged_count + fit_checker(table).unlisted_counts.total() == 30
    assert flagged_count <= 5
    assert set(diagnose_cells(table, false_alarm_rate=0.1)) == {(index, f"q{index}") for index in range(30)}


@pytest.mark.parametrize("true_distribution", [stats.laplace(scale=0.8), stats.t(4)])
def test_tail_p_value_is_within_factor_three_of_true_probability(true_distribution):
    residuals = true_distribution.rvs(10_000, random_state=0)
    (distribution,) = fit_residual_distributions([ResidualSample(residuals, np.zeros(len(residuals)))])
    (p_value,) = distribution.compute_p_values(np.array([true_distribution.isf(1e-4)]))
    assert 1 / 3 < p_value / 2e-4 < 3


def test_true_extremes_of_real_cohort_are_not_repaired(real_data):
    assert list_repaired_cells(diagnose_cells(pd.read_csv(real_data / "clinical" / "framingham.csv.gz"))) == []
