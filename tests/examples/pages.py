"""Follows a page of the manual as a reader would: saves its files and types its commands."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.cli import Result, crewtrace
from tests.support.nested_pytest import run_pytest

ROOT = Path(__file__).parents[2]
_ID = r"\b[0-9a-f]{12}\b|(?<=--span )[0-9a-f]{8}"


@dataclass(frozen=True)
class Block:
    language: str
    text: str


def sections(page):
    """The page's code blocks by heading."""
    found = {}
    pattern = r"^```(\w*)\n(.*?)^```$|^#+ ([^\n]*)"
    text = (ROOT / page).read_text("utf-8")
    for language, code, heading in re.findall(pattern, text, re.DOTALL | re.MULTILINE):
        if heading:
            blocks = found[heading] = []
        else:
            blocks.append(Block(language, code))
    return found


def commands(blocks):
    return [line for block in blocks if block.language == "sh" for line in block.text.splitlines()]


def follow(blocks, varying=_ID):
    """Gives each command's result. A `text` block must open the output of the one before."""
    results = []
    for block in blocks:
        if block.language == "sh":
            results += map(typed, block.text.splitlines())
        elif block.language == "text":
            assert_opens(results[-1].stdout, block.text, varying)
        else:
            path = Path(re.match(r"# (\S+)\n", block.text)[1])
            path.write_text(block.text, encoding="utf-8")
    return results


def assert_opens(output, shown, varying):
    expected = re.sub(varying, "…", shown)
    assert re.sub(varying, "…", output).startswith(expected), f"{shown}\nbut it printed:\n{output}"


def typed(line):
    """It must exit 0, or as its comment says."""
    result = run(line)
    said = re.search(r"# exits (\d)", line)
    assert result.code == (int(said[1]) if said else 0), f"{line}\n{result.stdout}{result.stderr}"
    return result


def run(line):
    """crewtrace and pytest run in this process, which has imported them already."""
    match shlex.split(line, comments=True):
        case ["crewtrace", *arguments]:
            return crewtrace(*arguments)
        case ["pytest", *arguments]:
            session = run_pytest(Path.cwd(), *arguments)
            return Result(session.code, session.output, "")
        case ["uv", "add", "PATH_TO_THE_CLONE", *_] | ["source", ".venv/bin/activate"]:
            return Result(0, "", "")  # the tests' own environment stands in for the project's
        case ["cd", folder]:
            os.chdir(folder)
            return Result(0, "", "")
    done = subprocess.run(
        line, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    return Result(done.returncode, done.stdout, done.stderr)
