"""The JSON Schema for editors agrees with the loader."""

import json
import re
from pathlib import Path

import pytest
import yaml

from opgen.spec import arguments, limits, reader, scans

jsonschema = pytest.importorskip("jsonschema")

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "opgen/spec/schema.json").read_text("utf-8"))
PARTS = SCHEMA["definitions"]
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
OP = {"inputs": ["x"], "outputs": {"y": "x"}}
SCAN = {"cell": "gru_cell", "over": "x", "carry": {"h": "h_next"}}


def test_it_has_the_loaders_keys_and_limits():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    keys = {"op": reader.KEYS, "output": reader.OUTPUT_KEYS}
    keys |= {"input": arguments.INPUT_KEYS, "param": arguments.PARAM_KEYS}
    for part in keys:
        assert set(PARTS[part]["properties"]) == set(keys[part])
    assert set(PARTS["op"]["properties"]["scan"]["properties"]) == set(scans.SCAN_KEYS)
    assert set(PARTS["param"]["properties"]["type"]["enum"]) == set(arguments.PARAM_TYPES)
    assert PARTS["name"]["maxLength"] == limits.NAME_LENGTH
    assert PARTS["input"]["properties"]["variadic"]["maximum"] == limits.LIST_LENGTH
    assert PARTS["param"]["properties"]["choices"]["maxItems"] == limits.VARIANTS


def test_it_accepts_the_specs_that_ship_and_those_of_the_manual():
    patterns = ("specs/*.yaml", "examples/*.yaml", "templates/project/*.yaml")
    texts = [path.read_text("utf-8") for pattern in patterns for path in ROOT.glob(pattern)]
    for page in ROOT.glob("docs/*.md"):
        texts += re.findall(r"(?s)```yaml\n(.*?)```", page.read_text("utf-8"))
    for text in texts:
        VALIDATOR.validate(yaml.safe_load(text))
    VALIDATOR.validate({"größe": OP | {"params": {"α": 1, "lambda": 2}}, "g": {"scan": SCAN}})


@pytest.mark.parametrize(
    "spec",
    [
        {"opgen": 2, "f": OP},
        {"my-op": OP},
        {"_f": OP},
        {"f": {"inputs": ["x"]}},
        {"f": OP | {"inputs": []}},
        {"f": OP | {"ouputs": {}}},
        {"f": OP | {"scan": SCAN}},
        {"f": OP | {"broadcast": "maybe"}},
        {"f": OP | {"inputs": {"x": {"variadic": 0}}}},
        {"f": OP | {"params": {"2k": 1}}},
        {"f": OP | {"params": {"k": {"type": "str"}}}},
        {"f": OP | {"params": {"k": {"choices": []}}}},
        {"f": OP | {"outputs": {"y": {"dtype": "x"}}}},
        {"f": OP | {"let": {"a": ["x"]}}},
        {"f": {"scan": {"cell": "gru_cell", "over": "x"}}},
    ],
    ids=str,
)
def test_both_refuse(spec, error_of):
    assert not VALIDATOR.is_valid(spec)
    assert error_of(json.dumps(spec)).startswith("<spec>:1:")
