"""The tables of environment variables, against those that the source names."""

import re

from tests.examples.pages import ROOT

NAMED = (
    r"\b(CREWTRACE_[A-Z_]*[A-Z])\b",
    r'"(OTEL_[A-Z_]*[A-Z])"',
    r'(?:environ\.get\(|environ\[|getenv\()"([A-Z]\w*)"',
    r'"([A-Z]\w*)" in os\.environ',
    r'VARIABLE = "([A-Z]\w*)"',
)


def test_the_tables_have_exactly_the_variables_of_the_source():
    files = (path for ending in ("py", "yml") for path in (ROOT / "src").rglob(f"*.{ending}"))
    source = "\n".join(path.read_text("utf-8") for path in files)
    in_source = {name for pattern in NAMED for name in re.findall(pattern, source)}
    for setting in re.findall(r'_otlp\("(\w+)"\)', source):
        in_source |= {f"OTEL_EXPORTER_OTLP_{setting}", f"OTEL_EXPORTER_OTLP_TRACES_{setting}"}

    page = (ROOT / "docs/reference/environment.md").read_text("utf-8")
    first_cells = " ".join(re.findall(r"(?m)^\|([^|]*)", page))
    assert set(re.findall(r"`(\w+)`", first_cells)) == in_source
