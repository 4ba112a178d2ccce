import pytest

import crewtrace
from crewtrace.rules import loader
from tests.support.judging import calling


def problems(*paths):
    with pytest.raises(crewtrace.CrewtraceError) as error:
        loader.load(paths)
    return str(error.value)


def test_every_problem_comes_at_once_with_its_line_and_column(judge):
    path = judge.file("""\
        rules:
          first:
            cals: lookup
            tokens: at most lots
          second:
            calls: {tool: lookup, time: 2}
            calls: other
          third:
            each_call: refund
            args: {amount: at most 50,000}
          fourth:
            preceded_by: lookup
          fifth:
            severity: warn
        """)
    lines = [line.removeprefix(f"{path}:") for line in problems(path).splitlines()]
    assert lines[0] == "7 problems:"
    expected = [
        ("3:5:", "unknown key 'cals'. Did you mean 'calls'?"),
        ("4:5:", "cannot read `lots`"),
        ("6:27:", "Did you mean 'times'?"),
        ("7:5:", "given twice, first on line 6"),
        ("10:31:", "quote"),
        ("12:5:", "'each_call' is missing"),
        ("13:3:", "asserts nothing"),
    ]
    for line, (place, words) in zip(lines[1:], expected, strict=True):
        assert line.startswith(place) and words in line, line


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no `rules:` key"),
        (b"rules:\n", "no rules here"),
        (b"rules:\n  - calls: x\n", "no rules here"),
        (b"rules:\n  a: lookup\n", "expected the rule's keys"),
        (b"rules:\n\ta: 1\n", "not tabs"),
        (b"rules:\n  a:\n    calls:\n", "'calls' has no value"),
        (b"rules:\n  a:\n    calls: []\n", "empty"),
        (b"rules:\n  a:\n    never_calls: *_delete\n", "starts with *"),
        (b"rules:\n  caf\xe9:\n    calls: x\n", "Save it as UTF-8"),
        (b"rules:\n  a:\n    calls: !!python/name:os.system x\n", "needs quotes"),
        (b"rules: {a: {calls: x}}\nrule: 1\n", "unknown key 'rule'"),
        (b"rules: {a: {calls: x, Calls: y}}\n", "given twice"),
        (b"rules: {a: {each_call: x}}\n", "needs one of"),
        (b"rules: {a: {identical_calls: 0}}\n", "at most 1"),
        (b"rules: " + b"[" * 5000 + b"]" * 5000, "nested over 30"),
        (b"rules: &a {a: *a}", "nested over 30"),
        (b"#" * 1_000_001, "over 1,000,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, words):
    (path := tmp_path / "bad.yaml").write_bytes(content)
    message = problems(path)
    assert words in message and "bad.yaml" in message


def test_aliases_cannot_blow_a_file_up(tmp_path):
    rows = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    (path := tmp_path / "bomb.yaml").write_text("a0: &a0 x\n" + "\n".join(rows))
    assert "over 100,000 values" in problems(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them_mean_the_same(tmp_path, encoding):
    (clean := tmp_path / "a.yaml").write_text(
        "rules:\n  a:\n    never_calls: x\n    tokens: at most 60k"
    )
    typed = "Rules:\r\n  a:  \r\n    Never calls: x \r\n    TOKENS: At most 60,000\r\n"
    (saved := tmp_path / "b.yaml").write_bytes(typed.encode(encoding))
    assert loader.load([saved])[0].fingerprint() == loader.load([clean])[0].fingerprint()


def test_dates_and_padded_numbers_stay_text(judge):
    judge.add(calling(("lookup", {"day": "2025-02-07", "id": "007"})))
    assert judge.verdicts(
        "calls: {tool: lookup, args: {day: 2025-02-07, id: 007}}",
        "calls: {tool: lookup, args: {id: 0007}}",
    ) == ["pass", "fail"]


def test_a_folder_is_read_whole_and_a_name_is_used_once(judge):
    judge.file("rules: {a: {calls: x}}", "one.yaml")
    judge.file("rules: {b: {calls: x}}", "two.YML")
    assert [rule.name for rule in loader.load([judge.folder, judge.folder / "one.yaml"])] == [
        "a",
        "b",
    ]
    judge.file("rules: {a: {calls: y}}", "z.yaml")
    assert "one.yaml:1 has a rule of this name too" in problems(judge.folder)


def test_merge_keys_share_settings(judge):
    path = judge.file("rules:\n  a: &a {severity: warn, calls: x}\n  b: {<<: *a, calls: y}")
    assert [rule.settings.severity for rule in loader.load([path])] == ["warn", "warn"]


def test_a_missing_path_is_named(tmp_path):
    assert "nowhere does not exist" in problems(tmp_path / "nowhere")
    assert "holds no .yaml file" in problems(tmp_path)
