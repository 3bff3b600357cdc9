"""A model file or a class that does not match the schema is an error, never a silent default."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import tabmend
from tabmend.persistence import binding
from tabmend.persistence.binding import SchemaError, stored_as
from tabmend.persistence.container import FORMAT_VERSION, read_container, write_container
from tabmend.persistence.converter import convert_from_state, convert_to_state

RELEASED_MODEL = Path(__file__).parent / "format3" / "long.median.tabmend"


@pytest.fixture
def model_path(tmp_path):
    """Return the path of a model in the current format."""
    path = tmp_path / "model.tabmend"
    tabmend.load(RELEASED_MODEL).save(path)
    return path


def set_format_version(path, version):
    with safe_open(path, "numpy") as file:
        arrays = {key: file.get_tensor(key).copy() for key in file.keys()}  # noqa: SIM118
        metadata = file.metadata()
    save_file(arrays, path, metadata | {"tabmend_format": str(version)})


@pytest.mark.parametrize(
    ("edit_layout", "message"),
    [
        (lambda layout: layout.update(colour="red"), 'unknown key "colour" in "long_layout"'),
        (lambda layout: layout.pop("aliases"), 'missing key "aliases" in "long_layout"'),
        (lambda layout: layout.update(type="spiral_layout"), 'unexpected type tag "spiral_layout"'),
        (lambda layout: layout.update(type="column"), 'unexpected type tag "column"'),
    ],
)
def test_state_that_does_not_match_the_schema_is_refused(model_path, edit_layout, message):
    state = read_container(model_path).state
    edit_layout(state["model"]["layout"])
    write_container(model_path, "Imputer", state)
    with pytest.raises(tabmend.TabmendError, match=message):
        tabmend.load(model_path)


def test_renamed_field_fails_at_class_definition_unless_it_names_its_stored_key(monkeypatch):
    monkeypatch.setitem(binding.STORED_KEYS, "point", frozenset({"x"}))

    @dataclass
    class Point:
        abscissa: float = 0.0

    with pytest.raises(SchemaError, match='unknown key "abscissa" in "point"'):
        stored_as("point")(Point)

    monkeypatch.setitem(binding.BINDINGS, Point, None)  # so that the binding is removed after the test
    stored_as("point", abscissa="x")(Point)
    assert convert_to_state(Point(2.5)) == {"type": "point", "x": 2.5}
    assert convert_from_state({"type": "point", "x": 2.5}, Point) == Point(2.5)


def test_dataclass_without_a_stored_type_cannot_be_saved():
    @dataclass
    class Unbound:
        value: int

    with pytest.raises(SchemaError, match="Unbound has no stored_as decorator"):
        convert_to_state(Unbound(1))


@pytest.mark.parametrize("version", range(FORMAT_VERSION))
def test_checksum_covers_the_format_version(model_path, version):
    set_format_version(model_path, version)
    with pytest.raises(tabmend.TabmendError, match="not a tabmend model, or it is damaged"):
        tabmend.load(model_path)


def test_newer_format_asks_for_an_upgrade(model_path):
    set_format_version(model_path, FORMAT_VERSION + 1)
    with pytest.raises(tabmend.TabmendError, match="Upgrade tabmend"):
        tabmend.load(model_path)


@pytest.mark.parametrize("is_current_format", [False, True])
def test_flipped_bit_or_truncation_is_reported_as_damage(model_path, is_current_format):
    original = (model_path if is_current_format else RELEASED_MODEL).read_bytes()
    rng = np.random.default_rng(0)
    for offset in rng.integers(len(original), size=200):
        flipped = bytearray(original)
        flipped[offset] ^= 1 << int(rng.integers(8))
        for damaged in (flipped, original[:offset]):
            model_path.write_bytes(damaged)
            with pytest.raises(tabmend.TabmendError, match=r"damaged|newer"):
                tabmend.load(model_path)
