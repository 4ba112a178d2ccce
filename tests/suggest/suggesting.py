"""Run `crewtrace suggest`, and read what it printed as `check` would."""

import re

from crewtrace import check
from crewtrace.yaml_file import YamlFile
from tests.support.cli import crewtrace
from tests.support.traces import save


class Suggested:
    def __init__(self, folder, runs, *options):
        self.store = folder / "store"
        save(self.store, *runs)
        result = crewtrace("suggest", "--store", self.store, *options)
        assert result.code == 0, result.stderr
        self.text, self.notes = result.stdout, result.stderr
        self.file, self.uncommented = folder / "rules.yaml", folder / "uncommented.yaml"
        self.file.write_text(self.text, encoding="utf-8")
        rules, _, rest = self.text.partition("  # Uncomment a rule to enforce it.\n")
        self.uncommented.write_text(rules + re.sub("(?m)^  # ", "  ", rest), encoding="utf-8")
        self.rules = YamlFile(self.file).data["rules"]
        every = YamlFile(self.uncommented).data["rules"]
        self.near_misses = {name: body for name, body in every.items() if name not in self.rules}

    def having(self, key):
        return [body for body in self.rules.values() if key in body]

    def check(self, **options):
        return check(self.file, store=self.store, all=True, **options)

    def failed_by(self, run):
        save(self.store, run)
        return [rule.name for rule in self.check(run=run.id).rules if rule.verdict == "fail"]
