"""Files of cases in every format, `columns`, and DeepEval's goldens."""

import csv
import datetime
import io
import json
import zipfile

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from crewtrace.suites.case_files import workbook

MAPPED = """columns:
  {Question: inputs.topic, expected output: expect.output.contains, actual_output: ignore}"""
HEADER = ["name", "question", "Expected_Output", "actual_output"]
ROWS = [["a", "Oslo,\nNorway", "sun", "old"], ["b", "007", None, "old"]]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def as_workbook(*sheets, edit=lambda book: None):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"Set {number + 1}")
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(data := io.BytesIO())
    return data.getvalue()


def meaning(suite):
    return {
        name: (case.setup.inputs, [rule.fingerprint() for rule in case.rules])
        for name, case in suite.cases.items()
    }


def inputs_of(suite):
    return [case.setup.inputs for case in suite.cases.values()]


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("csv", as_csv([["Our cases"], ["Exported:", "2025-01-31"], [], HEADER, *ROWS])),
        ("csv", f"```csv\n{as_csv([HEADER, *ROWS])}```\n"),
        ("jsonl", "\n".join(map(json.dumps, OBJECTS))),
        ("json", json.dumps(OBJECTS)),
        ("json", json.dumps({"version": 1, "cases": OBJECTS}, indent=2)),
        ("yaml", json.dumps(OBJECTS)),
        ("yml", 'a: {question: "Oslo,\\nNorway", expected_output: sun}\nb: {question: 007}'),
        ("xlsx", as_workbook([["Our cases"], [], *([None, *row] for row in [HEADER, *ROWS])])),
    ],
    ids=lambda value: value if len(value) < 6 else "",
)
def test_every_format_gives_the_same_cases(load, suffix, content):
    suite = load(f"cases: c.{suffix}\n{MAPPED}", **{f"c_{suffix}": content})
    inline = load(
        """
        cases:
          a: {inputs: {topic: "Oslo,\\nNorway"}, expect: {output: {contains: sun}}}
          b: {inputs: {topic: "007"}}
        """
    )
    assert meaning(suite) == meaning(inline) and not suite.warnings


def test_a_refused_heading_comes_with_the_line_that_mends_it(load, refusal):
    table = 'q,"Expected, in short"\nx,y\n'
    line = refusal("cases: c.csv", c_csv=table).split("`")[1]
    assert len(load(f"cases: c.csv\n{line}").all_rules) == 1


def test_a_heading_like_an_answer_is_still_an_input_with_a_warning(load):
    suite = load("cases: c.csv", c_csv="q,Ground Truth,answer_language\nx,y,z\n")
    assert inputs_of(suite) == [{"q": "x", "Ground Truth": "y", "answer_language": "z"}]
    [warning] = suite.warnings
    assert warning.startswith("c.csv:1: 'Ground Truth' looks like an answer")
    assert not load("cases: c.csv\ncolumns: {ground_truth: inputs.truth}").warnings


def test_columns_name_cases_and_reach_into_objects(load):
    line = {"id": "t1", "name": "Ann", "in": {"q": "x"}, "said": ["hi", "bye"]}
    suite = load(
        "cases: c.jsonl\ncolumns: {id: name, in.q: inputs.topic, said: turns}",
        c_jsonl=json.dumps(line),
    )
    setup = suite.cases["t1"].setup
    assert setup.inputs == {"name": "Ann", "topic": "x"} and len(setup.turns) == 2


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ("{answr: expect.output.contains}", "suite.yaml:3:11: no file of cases has this heading"),
        ("{answer: output.contains}", "suite.yaml:3:11: expected `inputs.NAME`"),
        ("{answer: expect.ouput.contains}", "Did you mean 'output'?"),
        ("{answer: inputs.q}", "'answer' is also given by another column"),
        ("[answer]", "expected each heading with its meaning"),
    ],
)
def test_a_mapping_that_would_assert_nothing_is_refused(refusal, columns, words):
    assert words in refusal(f"cases: c.csv\ncolumns: {columns}", c_csv="q,answer\nx,y\n")


def test_an_assertions_column_with_nothing_in_it_is_refused(refusal):
    said = refusal("cases: c.csv\ncolumns: {answer: expect.reference}", c_csv="q,answer\nx,\ny,\n")
    assert "suite.yaml:3:11: this is empty in every case" in said


def test_a_list_under_another_key_is_not_quietly_one_case(load, refusal):
    document = {"examples": OBJECTS}
    said = refusal("cases: c.json", c_json=json.dumps(document, indent=1))
    assert "c.json is one object, with 'examples'. List the cases" in said
    [warning] = load("cases: c.json", c_json=json.dumps(document)).warnings
    assert "all of it is read as one case" in warning


def test_a_promptfoo_config_in_json_names_its_table(load):
    config = json.dumps({"prompts": ["{{q}}"], "tests": "file://t.csv"}, indent=1)
    suite = load("cases: c.json", c_json=config, t_csv="q,__expected\nx,contains: y\n")
    assert inputs_of(suite) == [{"q": "x"}] and len(suite.all_rules) == 1


def test_an_answer_among_the_variables_of_a_test_that_asserts_nothing_is_pointed_out(load):
    [warning] = load("cases: c.yaml", c_yaml="- vars: {q: x, expected_city: y}").warnings
    assert warning.startswith("c.yaml:1: 'expected_city' looks like an answer")


_WORDS = st.sampled_from(["Name", "Case", "Tools", "Timeout", "given.txt", "Expect", "a; Name"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.lists(st.tuples(_WORDS, _WORDS), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_a_data_cell_is_never_taken_for_the_header(load, cells, has_title, is_narrow):
    header = ["ticket"] if is_narrow else ["ticket", "kind", "area"]
    rows = [[f"t{n}", *each][: len(header)] for n, each in enumerate(cells)]
    rows.insert(1, ["Name", "x", ""][: len(header)])
    title = [["Tickets", "", ""]] * (has_title and not is_narrow)
    suite = load("cases: c.csv", c_csv=as_csv([*title, header, *rows]))
    assert inputs_of(suite) == [dict(zip(header, row, strict=True)) for row in rows]


def test_a_header_that_may_be_data_is_pointed_out(load):
    [warning] = load("cases: c.csv", c_csv="Author,Ann\ncity,name\nOslo,a\n").warnings
    assert warning.startswith("c.csv:2: this row is read as a case")
    assert list(load("cases: c.csv", c_csv="Author:,Ann\nname,city\na,Oslo\n").cases) == ["a"]


def test_a_sheet_is_read_as_it_is_shown(load):
    values = {
        "day": (datetime.date(2025, 2, 7), "dd/mm/yy", "2025-02-07"),
        "at": (datetime.datetime(2025, 2, 7, 9, 30), "m/d/yy h:mm", "2025-02-07 09:30:00"),
        "zip": (501, "00000", "00501"),
        "price": (1.5, "0.00", "1.50"),
        "fine": (1.256, "0.00", "1.256"),
        "share": (0.07, "0%", "7%"),
        "whole": (1e15, "General", "1000000000000000"),
        "added": (0.1 + 0.2, "General", "0.3"),
        "is": (True, "General", "true"),
    }

    def formatted(book):
        for cell, (_, shown_as, _) in zip(book["Set 1"][2], values.values(), strict=True):
            cell.number_format = shown_as

    rows = [list(values), [value for value, _, _ in values.values()]]
    suite = load("cases: c.xlsx", c_xlsx=as_workbook(rows, edit=formatted))
    assert inputs_of(suite) == [{key: text for key, (_, _, text) in values.items()}]


def test_a_merged_cell_holds_for_each_of_its_rows(load):
    rows = [["name", "expect.calls"], ["a", "search"], ["b"]]
    book = as_workbook(rows, edit=lambda book: book["Set 1"].merge_cells("B2:B3"))
    assert [rule.case for rule in load("cases: c.xlsx", c_xlsx=book).all_rules] == ["a", "b"]


def test_one_of_several_sheets_is_chosen_by_name(load, refusal):
    book = as_workbook([["name"], ["a"]], [["name"], ["b"]])
    assert "Set 1, Set 2, as in `cases: c.xlsx#Set 1`" in refusal("cases: c.xlsx", c_xlsx=book)
    assert list(load("cases: c.xlsx#set 2").cases) == ["b"]
    assert "has no sheet 'Set 3'" in refusal("cases: c.xlsx#Set 3")


def test_a_formula_gives_its_saved_result_or_is_refused(load, refusal):
    book = as_workbook([["q"], ["=1+1"]])
    assert "c.xlsx:2: cell A2 has a formula with no saved" in refusal("cases: c.xlsx", c_xlsx=book)
    with zipfile.ZipFile(io.BytesIO(book)) as old, zipfile.ZipFile("c.xlsx", "w") as new:
        for name in old.namelist():
            head, end, rest = old.read(name).partition(b"</f>")
            new.writestr(name, head + (end and b"</f><v>2</v>" + rest[rest.index(b"</c>") :]))
    assert inputs_of(load("cases: c.xlsx")) == [{"q": "2"}]


def test_a_workbook_past_a_limit_is_refused(refusal, monkeypatch):
    monkeypatch.setattr(workbook, "MOST_CELLS", 100)
    assert "over 100 cells" in refusal("cases: c.xlsx", c_xlsx=as_workbook([["q"]] * 60))
    with zipfile.ZipFile("c.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        packed.writestr("xl/sharedStrings.xml", bytes(21 << 20))
    assert "over 20 MB unpacked" in refusal("cases: c.xlsx")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("c.xlsx", "name\na\n", "cannot read c.xlsx as a workbook"),
        ("c.xlsx", as_workbook([["q"], ["#N/A"]]), "c.xlsx:2: cell A2 holds the error #N/A"),
        ("c.xlsx", as_workbook(), "holds no case"),
        ("c.xls", "", "Save it as .xlsx"),
        ("c.json", '[\n{"q": 1},\n{"q": 2]', "c.json:3: not valid JSON"),
        ("c.json", '[\n{"q": 1},\n\n{"q": 2, "timeout": 0}]', "c.json:4: timeout:"),
        ("c.json", '[{"q": 1}, 7]', "c.json:1: item 2: expected a case's keys"),
        ("c.yaml", "- q: 1\n- q: 2\n  expected: 3", "c.yaml:2: 'expected' is not understood"),
    ],
    ids=lambda value: value if len(value) < 8 else "",
)
def test_a_bad_file_is_refused_by_line(refusal, name, content, words):
    assert words in refusal(f"cases: {name}", **{name: content})


GOLDEN = {
    "input": "Where is A-17?",
    "actual_output": "Gone",
    "expected_output": "Monday",
    "retrieval_context": ["a", "b"],
    "context": None,
    "name": None,
    "expected_tools": [{"name": "order_status", "inputParameters": {"id": 1}}],
    "expectations": {"model": None, "must": [], "must_not": ["Promise a refund"]},
    "expected_labels": None,
}


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_goldens_need_only_their_expected_output_mapped(load, refusal, suffix):
    cells = [json.dumps(v) if isinstance(v, dict | list) else v for v in GOLDEN.values()]
    saved = json.dumps([GOLDEN] * 2) if suffix == "json" else as_csv([GOLDEN, cells, cells])
    [problem] = refusal(f"cases: c.{suffix}", **{f"c_{suffix}": saved}).splitlines()
    suite = load(f"cases: c.{suffix}\n{problem.split('`')[1]}")
    inline = load(
        """
        cases:
          Where is A-17?: &golden
            inputs: {input: "Where is A-17?"}
            expect:
              - output: {contains: Monday}
              - calls: [order_status]
              - judge: {question: "Does the output avoid doing this? Promise a refund"}
          Where is A-17? (2): *golden
        """
    )
    assert meaning(suite) == meaning(inline) and not suite.warnings


def test_a_conversational_golden_is_a_simulated_user(load):
    golden = {
        "scenario": "Get a refund",
        "turns": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}],
        "expected_outcome": "A refund is made",
        "user_description": "Terse",
    }
    case = load("cases: c.json", c_json=json.dumps([golden])).cases["Get a refund"]
    assert case.setup.simulated_user[:2] == ("Get a refund", "Terse")
    assert [turn.message for turn in case.setup.turns] == ["Hi"]
    assert [rule.settings.per for rule in case.rules] == ["session"]


def test_the_input_of_a_golden_written_by_hand_may_fill_a_placeholder(load):
    goldens = json.dumps([{"input": "x", "expected_output": "y"}])
    suite = load("cases: c.json\ncolumns: {expected_output: expect.reference}", c_json=goldens)
    assert suite.cases["x"].setup.headings == ("input",)
