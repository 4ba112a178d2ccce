"""A researcher reads the day's wire, and an editor writes the digest."""

import csv
import json
import os
from pathlib import Path

from crewai import Agent, Crew, Task
from crewai.project import CrewBase, agent, crew, task
from crewai.tools import tool

from crewtrace.testing import ScriptedLLM
from newsdesk import stand_in
from newsdesk.schema import Digest


@tool("read_wire")
def read_wire(date: str) -> str:
    """The stories filed on a date (YYYY-MM-DD), as JSON."""
    with Path(__file__).with_name("wire.csv").open(encoding="utf-8", newline="") as wire:
        return json.dumps([row for row in csv.DictReader(wire) if row.pop("date") == date])


def model(script):
    return os.environ.get("EXAMPLE_MODEL") or ScriptedLLM(script)


@CrewBase
class DigestCrew:
    @agent
    def researcher(self) -> Agent:
        config = self.agents_config["researcher"]
        return Agent(config=config, tools=[read_wire], llm=model(stand_in.researcher))

    @agent
    def editor(self) -> Agent:
        return Agent(config=self.agents_config["editor"], llm=model(stand_in.editor))

    @task
    def gather(self) -> Task:
        return Task(config=self.tasks_config["gather"])

    @task
    def write_digest(self) -> Task:
        return Task(config=self.tasks_config["write_digest"], output_pydantic=Digest)

    @crew
    def crew(self) -> Crew:
        return Crew(name="digest", agents=self.agents, tasks=self.tasks)
