import shutil
from pathlib import Path

from tests.examples.pages import ROOT, follow, sections

FOLDER = "examples/support-chat"


def stored_bytes():
    return b"".join(path.read_bytes() for path in Path(".crewtrace").rglob("*") if path.is_file())


def test_a_second_refund_is_blocked_in_another_worker_and_the_customer_is_erased():
    shutil.copytree(ROOT / FOLDER, ".", ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    *blocks, erase, erased, test, failed = sections(f"{FOLDER}/README.md")["A support chat"]
    follow(blocks)
    assert b"u-17" in stored_bytes()
    follow([erase, erased])
    assert not [text for text in (b"u-17", b"chat-9", b"kettle") if text in stored_bytes()]
    [result] = follow([test, failed])
    assert "case second refund, turn 2" in result.stdout
    assert Path("refunds.log").read_text() == "A-17\n"
