"""The keys of each command's JSON summary are a documented interface. json_keys.json lists them as dotted paths."""

import json
import shutil
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).parent
SMALL_NETWORK = "--hidden 16 --epochs 5"
SMALL_GRID = "--missingness 0.1 --seeds 1 2 --learning-rates 0.01 --neuron-sizes 8 --epochs 10 --k-neighbors 3"
# A command may read the output of an earlier one in its case.
COMMANDS_BY_CASE = {
    "impute": [
        "impute block.csv -o out.csv --group article --leave force",
        "impute blocks.csv -o out.csv --method mean",
        "impute slots.csv -o out.csv --method mean",
        "impute long.csv -o out.csv --method mean",
        "impute formulas.csv -o out.csv --method mean",
    ],
    "check": ["check visits.csv -o out.csv --cells cells.csv", "check visits.csv -o out.csv --apply cells.csv"],
    "embed": [f"embed visits.csv -o out.csv --dims 3 --label relapse --save-model out.tabmend {SMALL_NETWORK}"],
    "train and predict": [
        f"train block.csv -o out.tabmend --target hardness --target grade {SMALL_NETWORK}",
        "predict out.tabmend block.csv -o out.csv",
    ],
    "split and audit": ["split molecules.csv -o out.csv --stratify active", "audit out.csv --evaluate --label logd"],
    "study": [f"study knn study_input.csv {SMALL_GRID}"],
}


def collect_key_paths(value, prefix=""):
    """Return the dotted path of every key in a JSON value. The items of a list share the path "key[]"."""
    paths = set()
    if isinstance(value, dict):
        for key, item in value.items():
            path = f"{prefix}.{key}" if prefix else key
            paths |= collect_key_paths(item, path) or {path}
    elif isinstance(value, list):
        for item in value:
            paths |= collect_key_paths(item, f"{prefix}[]")
    return paths


@pytest.mark.parametrize("case", COMMANDS_BY_CASE)
def test_json_summary_has_the_documented_keys(tabmend, case):
    shutil.copytree(TEST_DIRECTORY / "stored_models" / "tables", ".", dirs_exist_ok=True)
    expected_by_command = json.loads((TEST_DIRECTORY / "json_keys.json").read_text(encoding="utf-8"))
    for command in COMMANDS_BY_CASE[case]:
        result = tabmend(*command.split(), "--json")
        assert result.status == 0, result.error
        assert sorted(collect_key_paths(json.loads(result.out))) == expected_by_command[command], command
