"""Three tasks turn a release's commits into an announcement."""

import random
import re

from crewai import Agent, Crew, Task
from crewai.tools import tool

from crewtrace.testing import Prompt, ScriptedLLM, ToolCall

COMMITS = {
    "1.4": ["feat: export to CSV", "fix: dates in Safari", "chore: update the linter"],
    "1.5": ["feat: dark mode", "feat: shared folders", "fix: slow search"],
    "1.6": ["fix: lost drafts", "chore: drop Node 18", "feat: keyboard shortcuts"],
}


@tool("git_log")
def git_log(version: str) -> str:
    """The commits of a release, one a line."""
    return "\n".join(COMMITS[version])


def stand_in(prompt: Prompt) -> ToolCall | str:
    """The offline model. Like a real one, it never words its first two answers the same way."""
    musing = " ".join(random.choices(["Hmm.", "Let me see.", "Right."], k=random.randint(1, 200)))
    changes = dict.fromkeys(re.findall(r"(?:feat|fix): [\w ]+", prompt.text))
    if "Announce" in prompt.text:
        thanks = " Thanks to all who helped!" if "thank" in prompt.text else ""
        return f"New: {', '.join(change.partition(': ')[2] for change in changes)}.{thanks}"
    if changes:
        return "\n".join([*sorted(changes), musing])
    return ToolCall("git_log", {"version": re.findall(r"release (\d\.\d)", prompt.text)[0]})


def crew() -> Crew:
    def task(name: str, description: str, *tools: object) -> Task:
        agent = Agent(
            role=f"{name} clerk",
            goal="Keep users informed",
            backstory="Brief",
            tools=list(tools),
            llm=ScriptedLLM(stand_in),
        )
        return Task(name=name, description=description, expected_output="Text", agent=agent)

    tasks = [
        task("collect", "List the changes in release {version}.", git_log),
        task("group", "Put the features before the fixes."),
        task("announce", "Announce the release in one line."),
    ]
    return Crew(name="release notes", agents=[each.agent for each in tasks], tasks=tasks)
