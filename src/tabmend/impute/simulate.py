"""A simulated table of 3D-printed drug formulations, for demos and tests. No row of it was ever printed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tabmend.core.seeds import create_rng

_DRUGS = [
    "Paracetamol",
    "Theophylline",
    "Caffeine",
    "Ibuprofen",
    "Prednisolone",
    "Metformin",
    "Felodipine",
    "Carvedilol",
    "Hydrochlorothiazide",
    "Indomethacin",
    "Budesonide",
    "Isoniazid",
    "Warfarin",
    "Ciprofloxacin",
    "Haloperidol",
]
# A plausible printing temperature in °C.
_TEMPERATURE_BY_POLYMER = {
    "PVA": 190,
    "HPMC": 195,
    "HPMCAS": 180,
    "HPC": 165,
    "Ethylcellulose": 175,
    "Eudragit EPO": 135,
    "Eudragit RL": 160,
    "Eudragit L100": 170,
    "Soluplus": 150,
    "Kollidon VA64": 140,
    "PLA": 205,
    "PCL": 95,
    "PEO": 120,
}
_PLASTICIZERS = ["Triethyl citrate", "PEG 400", "PEG 4000", "Sorbitol", "Mannitol", "Triacetin", "Glycerol"]
_LUBRICANTS = ["Magnesium stearate", "Talc", "Stearic acid"]
INGREDIENTS = [*_DRUGS, *_TEMPERATURE_BY_POLYMER, *_PLASTICIZERS, *_LUBRICANTS]


def printed_formulations(rows: int = 600, seed: int = 0) -> pd.DataFrame:
    """Return simulated formulations, with the columns `id`, `study`, `INGREDIENTS` in % w/w, and a temperature.

    Each study selects a drug, one or two polymers and often a plasticizer and a lubricant, and varies their amounts.

    Parameters
    ----------
    rows
        The number of formulations.
    seed
        The random seed.

    Examples
    --------
    >>> printed_formulations(3)[INGREDIENTS].sum(axis=1).tolist()
    [100.0, 100.0, 100.0]
    """
    rng = create_rng(seed, "simulated formulations")
    records: list[dict[str, object]] = []
    study_number = 0
    while len(records) < rows:
        study_number += 1
        for formulation in _simulate_study(rng):
            records.append({"id": f"F{len(records) + 1:04}", "study": f"Study {study_number}"} | formulation)
    return pd.DataFrame(records[:rows])


def _simulate_study(rng: np.random.Generator) -> Iterator[dict[str, object]]:
    drug = str(rng.choice(_DRUGS))
    plasticizer = str(rng.choice(_PLASTICIZERS))
    lubricant = str(rng.choice(_LUBRICANTS))
    polymers = rng.choice(list(_TEMPERATURE_BY_POLYMER), 2, replace=False).tolist()
    main_polymer, second_polymer = polymers
    drug_amount = rng.choice([2.5, 5, 10, 20, 30])
    second_polymer_amount = rng.choice([0, 10, 20])
    plasticizer_amount = rng.choice([0, 5, 10])
    lubricant_amount = rng.choice([0, 0.5, 1, 2, 5])
    for _ in range(rng.integers(4, 13)):
        amounts: dict[str, Any] = {
            drug: drug_amount * rng.choice([0.5, 1, 1, 1.5]),
            second_polymer: second_polymer_amount * rng.choice([0, 0.5, 1, 1.5]),
            plasticizer: plasticizer_amount * rng.choice([0.5, 1, 1.5]),
            lubricant: lubricant_amount,
        }
        amounts[main_polymer] = 100 - sum(amounts.values())
        polymer_temperature = np.average(
            [_TEMPERATURE_BY_POLYMER[name] for name in polymers], weights=[amounts[name] for name in polymers]
        )
        temperature = round(polymer_temperature - 1.5 * amounts[plasticizer] + rng.normal(0, 3))
        yield {name: float(amounts.get(name, 0)) for name in INGREDIENTS} | {"Printing temperature": temperature}


def lost_by_sources(
    amounts: np.ndarray,
    sources: pd.Series,
    some: float = 0.15,
    every: float = 0.05,
    silent: float = 0.05,
    seed: int = 0,
) -> np.ndarray:
    """Return a mask of the `amounts` that their sources omit, in the patterns that articles do.

    Parameters
    ----------
    amounts
        The complete amounts, with the shape (rows, ingredients).
    sources
        The source of each row.
    some, every
        The fractions of the sources that name their ingredients, but omit the amounts of two or three of them, and of
        all of them.
    silent
        The fraction of the sources that omit a quarter of the columns, used or not.
    seed
        The random seed.
    """
    rng = create_rng(seed, "simulated losses")
    column_count = amounts.shape[1]
    source_codes, source_names = pd.factorize(sources)
    source_ranks = (rng.permutation(len(source_names)) + 0.5) / len(source_names)
    missing_mask = np.zeros(amounts.shape, dtype=bool)
    for source_code in np.flatnonzero(source_ranks <= some + every + silent):
        in_source = source_codes == source_code
        is_used = amounts[in_source] > 0
        omitted_indices = rng.permutation(np.flatnonzero(is_used.any(axis=0)))
        if source_ranks[source_code] > some + every:
            missing_mask[in_source] = rng.random(column_count) < 0.25
            continue
        if source_ranks[source_code] <= some:
            omitted_indices = omitted_indices[: rng.integers(2, 4)]
        missing_mask[in_source] = is_used & np.isin(np.arange(column_count), omitted_indices)
    return missing_mask
