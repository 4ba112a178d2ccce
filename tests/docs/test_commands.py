"""The generated command reference."""

import re

from scripts import command_reference as generator


def test_the_page_is_current():
    written = generator.REFERENCE.read_text("utf-8")
    assert written == generator.reference(), "run: python scripts/command_reference.py"


def test_every_command_has_the_exit_codes_that_its_help_names():
    commands = dict(generator.commands())
    assert commands.keys() == generator.EXIT_CODES.keys()
    for name, command in commands.items():
        said = re.findall(r"\b\d+\b", command.help.partition("Exits")[2])
        assert set(map(int, said)) <= {2, *generator.EXIT_CODES[name]}, name
