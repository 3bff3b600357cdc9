"""Record the files and the JSON summary of every command, to compare two versions of the source.

    python benchmarks/record_outputs.py before    # then change the source
    python benchmarks/record_outputs.py after
    diff -r before after

The inputs are the simulated tables of the stored-model tests. Each command uses one core and the default seed, so on
one machine a refactoring leaves every byte unchanged. Names after the directory select commands.
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path

from tabmend.cli import main

TABLE_DIRECTORY = Path(__file__).resolve().parents[1] / "tests" / "stored_models" / "tables"
SMALL_NETWORK = "--hidden 16 --epochs 5"
SMALL_GRID = "--missingness 0.1 --seeds 1 2 --learning-rates 0.01 --neuron-sizes 8 --epochs 10 --k-neighbors 3"
COMMANDS = {
    "impute_block": "impute block.csv --group article --draws 2 --save-model block.tabmend",
    "impute_saved": "impute block.csv --model block.tabmend",
    "impute_blocks": "impute blocks.csv",
    "impute_slots": "impute slots.csv",
    "impute_long": "impute long.csv",
    "impute_milligrams": "impute milligrams.csv",
    "impute_formulas": "impute formulas.csv",
    "impute_visits": "impute visits.csv --draws 2 --shift weight=1",
    "impute_spectra": "impute spectra.csv",
    "impute_knn": "impute block.csv --method knn",
    "impute_mean": "impute visits.csv --method mean",
    "check_block": "check sample3.csv --cells check_block.cells.csv",
    "check_visits": "check visits.csv --cells check_visits.cells.csv --repair check_visits.repaired.csv",
    "embed_visits": f"embed visits.csv --dims 3 --label relapse {SMALL_NETWORK}",
    "embed_events": f"embed events.csv --dims 3 --long patient code {SMALL_NETWORK}",
    "embed_denoise": f"embed visits.csv --denoise {SMALL_NETWORK}",
    "train_visits": f"train visits.csv --target relapse --target stage {SMALL_NETWORK}",
    "train_block": f"train block.csv --target hardness --target grade {SMALL_NETWORK}",
    "train_formulas": f"train formulas.csv --target strength {SMALL_NETWORK}",
    "train_molecules": f"train molecules.csv --target logd --ignore active {SMALL_NETWORK}",
    "predict_visits": "predict train_visits.tabmend visits.csv",
    "predict_block": "predict train_block.tabmend block.csv",
    "predict_formulas": "predict train_formulas.tabmend formulas.csv",
    "predict_molecules": "predict train_molecules.tabmend molecules.csv",
    "split_molecules": "split molecules.csv --stratify active",
    "split_scaffolds": "split molecules.csv --method scaffold",
    "split_visits": "split visits.csv",
    "audit_molecules": "audit split_molecules.csv --evaluate --label logd",
    "study": f"study study_input.csv {SMALL_GRID}",
}
OUTPUT_SUFFIXES = {"train": ".tabmend", "study": "", "audit": None}


def remove_timings(value):
    """Return a JSON value without the keys that hold a duration."""
    if isinstance(value, dict):
        return {key: remove_timings(item) for key, item in value.items() if "seconds" not in key}
    return [remove_timings(item) for item in value] if isinstance(value, list) else value


def record_command(name):
    """Run COMMANDS[name] in the current directory, and write its summary to NAME.json."""
    arguments = COMMANDS[name].split()
    suffix = OUTPUT_SUFFIXES.get(arguments[0], ".csv")
    output_arguments = [] if suffix is None else ["-o", name + suffix]
    summary_path = Path(f"{name}.json")
    with summary_path.open("w") as file, contextlib.redirect_stdout(file):
        main([*arguments, *output_arguments, "--json", "--jobs", "1"])
    summary = remove_timings(json.loads(summary_path.read_text()))
    summary_path.write_text(json.dumps(summary, indent=2))


def record_outputs(output_directory, names):
    shutil.copytree(TABLE_DIRECTORY, output_directory)
    with contextlib.chdir(output_directory):
        for name in names or COMMANDS:
            print(name, flush=True)
            record_command(name)
        # These hold timings, or depend on the model format. Their contents reach the other outputs.
        shutil.rmtree("study", ignore_errors=True)
        for path in Path().glob("*.tabmend"):
            path.unlink()


if __name__ == "__main__":
    record_outputs(sys.argv[1], sys.argv[2:])
