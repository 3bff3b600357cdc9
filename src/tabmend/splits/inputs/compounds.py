"""Group the salts, charge states, tautomers and stereoisomers of each compound.

Enumerating a molecule's tautomers takes as long as thirty fingerprints. So a coarse key first selects the few molecules
that could be tautomers of another in the table, and only those get the more expensive keys.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tabmend.chemistry.compound_keys import (
    compute_compound_records,
    compute_skeleton_and_protomer_keys,
    enumerate_tautomers,
)
from tabmend.splits.inputs.molecules import map_molecules
from tabmend.splits.options import Execution
from tabmend.splits.union_find import label_components, link_equal_keys


def read_compounds(texts: list[str], execution: Execution) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the raw fingerprint, the parent's fingerprint and the compound index of each SMILES or InChI."""
    records = map_molecules(compute_compound_records, texts, execution)

    def compute_keys(function: Callable[[list[str]], np.ndarray], indices: np.ndarray) -> np.ndarray:
        return map_molecules(function, [texts[index] for index in indices], execution)

    edges = []
    coarse_keys = pd.Series(records["coarse_key"])
    if len(candidates := np.flatnonzero(coarse_keys.duplicated(keep=False) & coarse_keys.notna())):
        keys = pd.DataFrame(compute_keys(compute_skeleton_and_protomer_keys, candidates))
        keys.columns = ["skeleton", "protomer"]
        edges.append(link_equal_keys(candidates, keys.protomer.to_numpy()))
        # The rest differ in the hydrogens on carbon: a ketone and its enol, or two isomers that never interconvert.
        is_ambiguous = keys.groupby([coarse_keys.to_numpy()[candidates], "skeleton"]).protomer.transform("nunique") > 1
        if len(indices := candidates[is_ambiguous & ~keys.protomer.duplicated()]):
            tautomers = pd.Series(compute_keys(enumerate_tautomers, indices), indices).explode()
            edges.append(link_equal_keys(tautomers.index.to_numpy(), tautomers.to_numpy()))
    return records["raw"], records["parent"], label_components(len(texts), edges)
