"""Rules written inline, checked against hand-made runs through the public API."""

import textwrap

import pytest

import crewtrace
from tests.support.traces import RunBuilder, save


class Judge:
    def __init__(self, folder):
        self.folder = folder
        self.store = folder / "store"

    def add(self, *runs):
        save(self.store, *runs)
        return self

    def file(self, text, name="rules.yaml"):
        path = self.folder / name
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def rules(self, *bodies):
        """A file with one rule for each body, named `rule 0` and so on."""
        blocks = (
            f"  rule {n}:\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
            for n, body in enumerate(bodies)
        )
        return self.file("rules:\n" + "".join(blocks))

    def report(self, *bodies, **options):
        return crewtrace.check(self.rules(*bodies), store=self.store, **options)

    def __call__(self, body, **options):
        return self.report(body, **options).rules[0]

    def verdicts(self, *bodies, **options):
        return [rule.verdict for rule in self.report(*bodies, **options).rules]

    def refusal(self, body):
        with pytest.raises(crewtrace.CrewtraceError) as error:
            self.report(body)
        return str(error.value)


@pytest.fixture
def judge(tmp_path):
    return Judge(tmp_path)


def calling(*calls, finish=True, **labels):
    """A run of one agent. Each call is a name, or (name, arguments), or (name, arguments, more)."""
    run = RunBuilder(**labels)
    with run.task("decide"), run.agent("Clerk"):
        for call in calls:
            name, arguments, more = (*((call,) if isinstance(call, str) else call), {}, {})[:3]
            with run.step():
                run.llm()
                run.tool(name, arguments, **more)
        with run.step():
            run.llm()
    return run.finish() if finish else run


def spending(tokens, **labels):
    run = RunBuilder(**labels)
    run.llm(input_tokens=tokens, output_tokens=None if tokens is None else 0)
    return run.finish()
