import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from crewtrace.testing.cassettes import yaml_text

PIECES = [
    *" \n\t:#-?'\"\\.e01_[{,|>%\x85\u2028\ufeff\0é😀",
    "yes",
    "null",
    "0o",
    "true",
    "word " * 30,
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
LOOKALIKES = ["1e3", "0o7", "1e-05", "y", "no", "2026-01-02", "1_000", "007", "=", "<<", "1.5"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)


class Released(yaml.SafeDumper):
    """What wrote the recordings of version 1."""

    def represent_str(self, data):
        style = '"' if any(end in data for end in "\x85\u2028\u2029") else "|" * ("\n" in data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, style or None)


Released.add_representer(str, Released.represent_str)


@settings(max_examples=200)
@given(VALUES)
@example([*LOOKALIKES, dict.fromkeys(LOOKALIKES), 1e-05, 1e20])
def test_values_come_back_whichever_release_wrote_them(value):
    document = {"value": value}
    released = yaml.dump(document, Dumper=Released, sort_keys=False, allow_unicode=True, width=100)
    for text in (yaml_text.dump(document), released):
        assert repr(yaml_text.load(text.encode())) == repr(document)
