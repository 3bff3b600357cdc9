"""Model files of every released format load, and give the results that they gave when they were saved.

`formatN/TABLE.MODEL.tabmend` was fitted to the simulated `tables/TABLE.csv` by the release that introduced format N.
`formatN/TABLE.MODEL.METHOD.csv` is what that release returned for an entry of METHODS. One exception is
deliberate: where a row of `milligrams` has no total, the interval and basis no longer treat the estimated total
as exact.
"""

import io
from pathlib import Path

import pandas as pd
import pytest

import tabmend
from tabmend.persistence.binding import BINDINGS
from tabmend.persistence.container import read_container
from tabmend.persistence.migrations import migrate_state
from tabmend.persistence.schema import STORED_KEYS, TYPE_KEY

DIRECTORY = Path(__file__).parent
EXPECTED_PATHS = sorted(DIRECTORY.glob("format*/*.csv"))
METHODS = {
    "complete": lambda model, table: model.complete(table).cells,
    "transform": lambda model, table: model.transform(table),
    "predict_table": lambda model, table: model.predict_table(table),
    "transform_head": lambda model, table: model.transform(table)[:3],
    "predict_proba_head": lambda model, table: model.predict_proba(table)[:3],
    "denoise_head": lambda model, table: model.denoise(table)[["dose", "age"]].to_numpy()[:3],
    "denoise_sparse_head": lambda model, table: model.denoise(table).toarray()[:3],
}


def compute_result(model, table_name, method):
    table = tabmend.read_table(DIRECTORY / "tables" / f"{table_name}.csv")
    text = pd.DataFrame(METHODS[method](model, table)).to_csv(index=False)
    return read_result(io.StringIO(text))


def read_result(file):
    """Read a CSV file. A column of both numbers and text becomes two, so that its numbers compare as numbers."""
    frame = pd.read_csv(file)
    for name in frame.select_dtypes("str"):
        numbers = pd.to_numeric(frame[name], errors="coerce")
        frame[name] = frame[name].where(numbers.isna())
        frame[f"{name} as number"] = numbers
    return frame


@pytest.mark.filterwarnings("ignore:.*pass fill=:UserWarning")  # `visits` has structurally missing cells
@pytest.mark.parametrize("expected_path", EXPECTED_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_stored_model_gives_its_recorded_result_before_and_after_saving_again(expected_path, tmp_path):
    table_name, model_name, method = expected_path.stem.split(".")
    expected = read_result(expected_path)
    model = tabmend.load(expected_path.with_name(f"{table_name}.{model_name}.tabmend"))

    result = compute_result(model, table_name, method)
    # The tolerance covers float32 rounding on other processors. Format 1 did not have the column `basis`.
    comparable = result if "basis" in expected else result.drop(columns=["basis", "basis as number"], errors="ignore")
    pd.testing.assert_frame_equal(comparable, expected, check_dtype=False, rtol=1e-4, atol=1e-4)

    model.save(tmp_path / "saved.tabmend")
    reloaded = tabmend.load(tmp_path / "saved.tabmend")
    pd.testing.assert_frame_equal(compute_result(reloaded, table_name, method), result, check_exact=True)


def collect_type_tags(value):
    if isinstance(value, dict):
        return {value.get(TYPE_KEY)}.union(*map(collect_type_tags, value.values())) - {None}
    return set().union(*map(collect_type_tags, value)) if isinstance(value, list) else set()


def test_every_stored_type_has_a_class_and_occurs_in_a_fixture():
    tags = set()
    for path in DIRECTORY.glob("format*/*.tabmend"):
        container = read_container(path)
        tags |= collect_type_tags(migrate_state(container.state, container.kind, container.version))
        tabmend.load(path)
    assert tags == STORED_KEYS.keys() == {binding.tag for binding in BINDINGS.values()}
