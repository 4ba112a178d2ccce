import runpy
import shutil

from tests.examples.pages import ROOT, commands, follow, sections, typed

FOLDER = "examples/refund-guard"


def test_a_hasty_refund_is_blocked_and_the_clerk_corrects_itself(capfd):
    shutil.copytree(ROOT / FOLDER, ".", ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    command, printed, *afterwards = sections(f"{FOLDER}/README.md")["A guarded refund"]
    assert "crewtrace: blocked 1 tool call\n" in typed(*commands([command])).stderr
    program = capfd.readouterr()
    assert program.out == printed.text == "PAID $120 on P-1001\n"
    assert "the guard enforces 2 of 3 rules" in program.err
    calls, checked = follow(afterwards)
    assert len(calls.stdout.splitlines()) == 4 and "(it was blocked)" in checked.stdout


def test_without_the_guard_the_clerk_overpays(capsys):
    runpy.run_path(str(ROOT / FOLDER / "refunds.py"), run_name="__main__")
    assert "PAID $500 on P-1001" in capsys.readouterr().out
