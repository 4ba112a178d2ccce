"""Each stated limit, in a process whose memory and CPU time are capped.

Input past a limit must be refused or cut, with a message. The long run also tries input at it.
"""

from __future__ import annotations

import gzip
import json
import os
import random
import re
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.faults import writers
from benchmarks.faults.ledger import Ledger
from benchmarks.faults.processes import Failed, Said, expect, heard, in_child
from crewtrace import conventions as names
from crewtrace.errors import CrewtraceError
from crewtrace.rules.assertions import escape
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolFull, SpoolWriter
from crewtrace.testing import replaying
from crewtrace.tracing import spans

MIB = 1 << 20


class Cap(NamedTuple):
    megabytes: int  # on top of what the warm parent has
    cpu_s: int


PAST, AT = Cap(1024, 20), Cap(3072, 120)


class Limit(NamedTuple):
    name: str
    attempt: Callable[[], Said]
    words: str
    code: int = 2
    cap: Cap = PAST


def _file(name: str, text: str) -> str:
    Path(name).write_text(text)
    return name


def _blank(name: str, size: int) -> str:
    """It takes no room on the disk."""
    with Path(name).open("wb") as file:
        file.truncate(size)
    return name


def _bomb(head: bytes, filling: bytes = b"x", megabytes: int = 2048) -> bytes:
    return gzip.compress(head) + gzip.compress(filling * (MIB // len(filling))) * megabytes


def _check(body: str) -> Said:
    return heard("check", _file("rules.yaml", f"rules:\n  a rule: {body}\n"))


def _check_many(rules: int, description: str = "") -> Said:
    lines = (f"  rule {n}: {{tokens: at most {n + 9000}}}  # {description}\n" for n in range(rules))
    return heard("check", _file("rules.yaml", "rules:\n" + "".join(lines)))


def _aliases() -> Said:
    levels = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12))
    return heard("check", _file("rules.yaml", "a0: &a0 x\n" + "".join(levels)))


def _endless_query() -> Said:
    escape.MOST_SECONDS = 1  # of 60
    return _check("{sql: 'SELECT run_id FROM runs, range(1e15::BIGINT) r(n) WHERE hash(n) = 1'}")


def _baseline(path: str) -> Said:
    return heard("check", _file("r.yaml", "rules: {a: {completes: true}}"), "--baseline", path)


def _suite(cases: str) -> Said:
    return heard("test", _file("a.suite.yaml", f"target: absent:Crew\ncases: {cases}\n"))


def _table(cases: int) -> str:
    return _file("c.csv", "name,topic\n" + "".join(f"case {n},{n}\n" for n in range(cases)))


def _prices() -> Said:
    os.environ["CREWTRACE_PRICES"] = _blank("prices.yaml", 1_000_001)
    return heard("import", _file("traces.json", "{}"))


def _import(data: bytes) -> Said:
    Path("traces").write_bytes(data)
    return heard("import", "traces", "--store", "imported")


def _request(values: list[str]) -> bytes:
    """OTLP/JSON, with a span for each attribute value."""
    made = (
        f'{{"traceId":"{n // 25 + 1:032x}","spanId":"{n + 1:016x}","name":"step",'
        '"startTimeUnixNano":"1","endTimeUnixNano":"2",'
        f'"attributes":[{{"key":"note","value":{value}}}]}}'
        for n, value in enumerate(values)
    )
    return f'{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{",".join(made)}]}}]}}]}}'.encode()


def _request_of(megabytes: int) -> bytes:
    value = json.dumps({"stringValue": "the claim is covered " * 500})
    return _request([value] * (megabytes * MIB // (len(value) + 190)))


def _nested(levels: int) -> bytes:
    return _request(['{"arrayValue":{"values":[' * levels + '{"intValue":1}' + "]}}" * levels])


def _post(body: bytes, **headers: str) -> Said:
    with writers.Sidecar(Path("served")).serving() as sidecar:
        return Said(0, f"answered {sidecar.post(body, 'application/json', **headers)}")


def _recording() -> Said:
    try:
        with replaying(_blank("recording.yaml", 50_000_001)):
            return Said(0, "")
    except CrewtraceError as error:
        return Said(2, str(error))


def _spool() -> Said:
    (location := locate("full")).create()
    _blank(str(location.spool / "1-1-a.v1.open"), 1024 * MIB)
    try:
        SpoolWriter(location).append(b"one more")
    except SpoolFull as error:
        return Said(2, str(error))
    return Said(0, "")


def _captured() -> Said:
    deep: list[object] = []
    for _ in range(10_000):
        deep = [deep]
    writers.trace_into(Path("captured"))
    with spans.start("crew", "claims").entered():
        for value in ("word " * 20_000_000, [0] * 10_000_000, deep):
            spans.start("tool", "n" * 10**7, {names.TOOL_RESULT: value}).end("e " * 10**7)
    with reading("captured") as db:
        [(cut,)] = db.rows(
            "SELECT count(*) FROM tool_calls WHERE length(result) <= 262144 AND '[cut]' IN result"
            " AND length(tool) <= 1000 AND length(error) <= 8000"
        )
    return Said(0, f"{cut} are cut")


_CONSOLE_SPAN = b'{\n    "name": "a",\n    "context": {\n        "trace_id": "0x1",\n'
_CONSOLE_LINE = b'        "note": "%s",\n' % (b"x" * 4000)
_FIELDS = "{output: " + "{fields: {a: " * 10 + "1" + "}}" * 10 + "}"
_ROWS = "{sql: 'SELECT run_id FROM runs, range(1e12::BIGINT)'}"
_PAST = [
    Limit(
        "rule file, size", lambda: heard("check", _blank("r.yaml", 1_000_001)), "1,000,000 bytes"
    ),
    Limit("rule file, values", _aliases, "100,000 values"),
    Limit("rule file, nesting", lambda: _check("[" * 900_000), "over 30 deep"),
    Limit("rule, values", lambda: _check(f"{{calls: {['a'] * 1001}}}"), "1,000 values"),
    Limit("rule, fields", lambda: _check(_FIELDS), "over 8 deep"),
    Limit("rules in a check", lambda: _check_many(501), "at most 500"),
    Limit("quantity", lambda: _check(f"{{tokens: at most {'1 ' * 5000}}}"), "100 characters"),
    Limit("sql rule, rows", lambda: _check(_ROWS), "1,000,000 rows"),
    Limit("sql rule, time", _endless_query, "took over 1 second"),
    Limit("baseline, size", lambda: _baseline(_blank("b.json", 200_000_001)), "over 200 MB"),
    Limit("baseline, nesting", lambda: _baseline(_file("b.json", "[" * 10**7)), "too deeply"),
    Limit("suite, size", lambda: heard("test", _blank("s.yaml", 1_000_001)), "1,000,000 bytes"),
    Limit("suite, cases", lambda: _suite(_table(2001)), "at most 2,000 cases"),
    Limit("table of cases", lambda: _suite(_blank("c.csv", 20 * MIB + 1)), "over 20 MB"),
    Limit("scores", lambda: heard("score", "--import", _blank("s.csv", 50 * MIB + 1)), "50 MB"),
    Limit("prices", _prices, "over 1 MB"),
    Limit("recording", _recording, "50,000,000 bytes"),
    Limit("import, JSON", lambda: _import(_bomb(b'{"resourceSpans":"')), "256 MB"),
    Limit("import, protobuf", lambda: _import(_bomb(b"\n\xff\xff\xff\xff\x07\x12")), "128 MB"),
    Limit("import, console", lambda: _import(_bomb(_CONSOLE_SPAN, _CONSOLE_LINE, 80)), "64 MB"),
    Limit("import, nesting", lambda: _import(_nested(33)), "nested more than"),
    Limit("import, deep JSON", lambda: _import(_nested(100_000)), "too deeply"),
    Limit("sidecar", lambda: _post(_bomb(b"{"), content_encoding="gzip"), "answered 413", 0),
    Limit("spool", _spool, "limit of 1024 MB"),
    Limit("captured values", _captured, "3 are cut", 0),
]
_AT = [
    Limit("500 rules in 1 MB", lambda: _check_many(500, "x" * 1900), "500", 0, AT),
    Limit("import of a 255 MB line", lambda: _import(_request_of(255)), "spans", 0, AT),
    Limit("request of 63 MB", lambda: _post(_request_of(63)), "answered 200", 0, AT),
]


def _kilobytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _capped(limit: Limit) -> tuple[Said, float, float]:
    """What was said, the CPU seconds, and the megabytes that were added at the peak."""
    most_bytes = _kilobytes("VmData") * 1024 + limit.cap.megabytes * MIB
    resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
    resource.setrlimit(resource.RLIMIT_CPU, (limit.cap.cpu_s, limit.cap.cpu_s))
    before = _kilobytes("VmRSS")
    said = limit.attempt()
    child = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = max(_kilobytes("VmHWM"), child.ru_maxrss)
    return said, time.process_time() + child.ru_utime + child.ru_stime, (peak - before) / 1024


def limits(folder: Path, rng: random.Random, long: bool) -> str:
    os.chdir(folder)
    writers.trace_into(folder / ".crewtrace")
    writers.record(Ledger(folder / "ledger"), rng)
    lines, problems = [], []
    for limit in _PAST + _AT * long:
        try:
            said, cpu_s, megabytes = in_child(_capped, limit, within_s=10 * limit.cap.cpu_s)
            is_right = said.code == limit.code and limit.words in said.text
            expect(is_right, f"exit {said.code}: {said.text[:300]}")
            lines.append(f"{limit.name}: {cpu_s:.1f} s, {megabytes:,.0f} MB")
        except Failed as failure:
            problems.append(f"{limit.name}: {failure}")
    expect(not problems, "\n".join(problems + lines))
    return "\n".join([f"{len(lines)} limits hold", *lines])
