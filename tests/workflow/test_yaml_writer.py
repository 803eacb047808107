import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from pipeline.workflow.yaml_writer import Commented, Inline, dump

TRAPS = ["on", "No", "~", "null", "3.10", "1e3", "0o7", "1_000", "12:30", "2026-01-01", "=", "<<"]
TRAPS += [".inf", "a: b", "a #b", "a:", "- a", "*a", "!a", "a, b", " a\n", "a\n\n", "\x85", "_1"]
texts = (
    st.sampled_from(TRAPS)
    | st.text()
    | st.text("ay:# \n\t-'\"\\${},[]~./")
    | st.text("a #:\t\n").map("a{}\n".format)
)
values = st.recursive(
    texts | st.booleans() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


def assert_read_back(text, expected):
    assert repr(yaml.safe_load(text)) == repr(expected)
    assert repr(YAML(typ="safe", pure=True).load(text)) == repr(expected)


@given(values)
def test_both_yaml_versions_read_what_was_written(value):
    document = {"jobs": value, "inline": Inline(value), "after": 1}
    assert_read_back(dump(document), document | {"inline": value})


@pytest.mark.parametrize("text", TRAPS)
def test_text_stays_text(text):
    document = {"a": {text: text}, "b": [text], "c": Inline({text: [text]})}
    assert_read_back(dump(document), document | {"c": {text: [text]}})


def test_layout():
    step = {"uses": Commented("a/b@c", "v1"), "if": None, "run": "one\n\n  two\n"}
    document = {"name": "x", "env": None, "jobs": {"a": {"steps": [step]}, "b": {}}}
    assert dump(document) == (
        "name: x\n\njobs:\n  a:\n    steps:\n      - uses: a/b@c # v1\n"
        "        run: |\n          one\n\n            two\n\n  b: {}\n"
    )
