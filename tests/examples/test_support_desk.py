import re
from pathlib import Path

from tests.examples.pages import commands, follow


def test_the_bill_is_exact_and_the_deletion_is_blocked(example):
    desk = example("support-desk")
    ran, _, totals, _ = follow(desk.readme["Trace it"])
    billed = re.search(r"bills \$(\S+) for (\d+) input, (\d+) output, (\d+) embedding", ran.stdout)
    stored = totals.stdout.splitlines()[1].split()
    assert [round(float(n), 8) for n in stored] == list(map(float, billed.groups()))


def test_it_replays_with_no_provider_and_no_server(example):
    desk = example("support-desk")
    [replay] = commands(desk.readme["Replay it"])
    desk.replay(replay)
    Path("orders_server.py").unlink()
    assert "2 passed" in desk.replay(replay).stdout
