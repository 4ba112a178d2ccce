"""Has a release write one of everything that users keep, for test_releases.py to open.

python -m tests.releases.make CHECKOUT_OF_THE_RELEASE NAME
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support import hosted_replies
from tests.support.json_server import answering

HERE = Path(__file__).parent
VIEWS = ("runs", "spans", "llm_calls", "tool_calls", "scores")


def make(url):
    def run(*words, store="duckdb"):
        environment = {**os.environ, "CREWTRACE_STORE": store}
        done = subprocess.run([sys.executable, *words], env=environment, capture_output=True)
        assert done.returncode in (0, 1, 3), done.stderr
        return done.stdout

    def command(*words, store="duckdb"):
        return run("-m", "crewtrace", *words, store=store)

    def rows(view, store):
        return json.loads(command("sql", f"select * from {view}", "--format", "json", store=store))

    run("desk.py", url, "unfolded", store="spool")
    for copy in ("duckdb", "folded"):
        shutil.copytree("spool", copy)
    for each in rows("runs", "duckdb"):
        command("score", each["run_id"], "accuracy", "0.5", "--by", "model-labelled")
    command("export", "-o", "export.parquet")
    command("import", "export.parquet", store="chdb://clickhouse")
    command("baseline", "save", "rules.yaml", "-o", "baseline.json")
    command("test", "suite.yaml", "--record", "recordings", store="folded")
    command("test", "suite.yaml", store="journal")
    shutil.rmtree("folded")
    stores = ("duckdb", "chdb://clickhouse")
    expected = {store: {view: rows(view, store) for view in VIEWS} for store in stores}
    expected["check"] = json.loads(command("check", "rules.yaml", "--format", "json"))
    Path("expected.json").write_text(json.dumps(expected))


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if "__pycache__" in member.name else member


if __name__ == "__main__":
    os.environ.update(
        PYTHONPATH=str(Path(sys.argv[1], "src").resolve()), CREWAI_DISABLE_TELEMETRY="true"
    )
    cut = hosted_replies.chat(model="gpt-4o-mini")
    cut["choices"][0]["finish_reason"] = "length"
    with tempfile.TemporaryDirectory() as folder, answering(lambda *_: cut) as url:
        os.chdir(shutil.copytree(HERE / "project", folder, dirs_exist_ok=True))
        make(url)
        with tarfile.open(HERE / f"{sys.argv[2]}.tar.xz", "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                if not (HERE / "project" / path).exists():
                    archive.add(path, filter=anonymous)
