"""Any bytes give rows or a problem that says where. FUZZ_ROUNDS and FUZZ_SEED make a long run."""

import copy
import json
import os
import random
import re

import pytest

from crewtrace.ingest import score_spans
from crewtrace.ingest.formats.writer import WRITERS
from tests.ingest import files, test_flat_spans, test_langfuse, test_transcripts
from tests.ingest.files import exported, read
from tests.support.cli import crewtrace

OTHERS = {
    "Langfuse": test_langfuse.DOWNLOAD,
    "Langfuse's rows": test_langfuse.ENRICHED,
    **{name: test_flat_spans.DOCUMENTS[name] for name in ("any-agent", "pandas' records")},
    **{name: test_transcripts.DOCUMENTS[name] for name in ("OpenAI", "Anthropic", "Responses")},
}
DOCUMENTS = files.DOCUMENTS | OTHERS
FILES = files.FILES | {name: test_flat_spans.FILES[name] for name in ("CSV", "Parquet")}

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 120))
SEED = os.environ.get("FUZZ_SEED", "1")

PLACE = re.compile(r"(line|byte|row) [\d,]+(, (column|item) \d+)?: \S")
OF_THE_WHOLE_FILE = re.compile(
    "the file is empty|no traces found|the (gzip|Parquet) data is|Parquet from|not UTF-8"
    "|written by a newer"
)
SPLICES = [
    *(b"\0", b"\xff", b"\n", b"\r", b'"', b"\\", b"{", b"}", b"[", b"]", b",", b"-", b"\x12"),
    *(b"null", b"NaN", b"1e999", b"\\ud800", b"9" * 30, b"9" * 5000, b"[" * 2000, b"\xff" * 9),
]
ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 2**32, 2**63, -(2**70), 10**400, 1e308, float("nan"), float("inf")),
    *("", " ", "x", "\0", "\ud800", "-1", "1e400", "NaN", "0" * 32, "f" * 16, "0001-01-01T00:00Z"),
    *([], [None], [[]], ["x"], {}, {"": None}, {"$bytes": 1}, {"$double": []}, {"key": 1}),
    *({"bytesValue": "?"}, {"doubleValue": "x"}, {"intValue": 1e300}, {"stringValue": 5}),
]


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        at, width = rng.randrange(len(data) + 1), rng.choice((0, 1, 1, 4, 60, len(data)))
        other = rng.randrange(len(data) + 1)
        data[at : at + width] = rng.choice(
            (b"", rng.randbytes(min(width, 60)), rng.choice(SPLICES), data[other : other + 200])
        )
    return bytes(data)


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def reshaped(document, rng):
    document = copy.deepcopy(document)
    holder, key = rng.choice(list(places(document)))
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD_VALUES)
    return json.dumps(document, indent=rng.choice((None, None, 1))).encode()


def assert_rows_or_a_place(data, rng):
    spans, problems = read(data)
    for problem in problems:
        assert PLACE.match(problem) or OF_THE_WHOLE_FILE.match(problem), problem
        assert len(problem) < 500
    if spans:  # what was let in must be able to leave, and to come back
        spans = list({s.span_id: s for s in spans if s.trace_id == spans[0].trace_id}.values())
        again, problems = read(exported(rng.choice(list(WRITERS)), spans))
        assert problems == []
        assert {s.span_id: s for s in again} == {s.span_id: s for s in spans}


@pytest.mark.parametrize("name", FILES)
def test_damaged_bytes(name):
    rng = random.Random(SEED + name)
    for _ in range(ROUNDS):
        assert_rows_or_a_place(damaged(FILES[name], rng), rng)


EXPORTS = {form: json.loads(FILES[f"export {form}"]) for form in ("otlp-json", "jaeger")}


@pytest.mark.parametrize("name", DOCUMENTS | EXPORTS)
def test_valid_json_of_the_wrong_shape(name):
    rng = random.Random(SEED + name)
    for _ in range(ROUNDS):
        assert_rows_or_a_place(reshaped((DOCUMENTS | EXPORTS)[name], rng), rng)


def test_the_command_stores_what_it_can_and_names_each_bad_file(tmp_path):
    rng = random.Random(SEED)
    inputs = [damaged(data, rng) for data in FILES.values() for _ in range(4)]
    inputs += [reshaped(document, rng) for document in DOCUMENTS.values() for _ in range(10)]
    files = {tmp_path / f"{number}.trace": data for number, data in enumerate(inputs)}
    for path, data in files.items():
        path.write_bytes(data)
    result = crewtrace("import", "--store", tmp_path / "store", *files)
    named = {line.split(": ")[1] for line in result.stderr.splitlines() if "error: " in line}
    outcomes = {str(path): read(data) for path, data in files.items()}
    assert named == {path for path, (spans, bad) in outcomes.items() if bad or not spans}
    assert result.code == 2
    stored = crewtrace("sql", "--store", tmp_path / "store", "--format", "json", "from spans")
    assert {(row["trace_id"], row["span_id"]) for row in stored.json()} == {
        (span.trace_id, span.span_id)
        for spans, _ in outcomes.values()
        for span in spans
        if not score_spans.read(span)
    }
