"""What the suites in these tests run. The input `city` can make the crew misbehave."""

import ctypes
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from crewai import Agent, Crew, Task
from crewai.project import CrewBase, crew
from crewai.tools import tool

from crewtrace.testing import Reply, ScriptedLLM, ToolCall

SEEN = []


def note(event):
    with Path("events.log").open("a") as log:
        print(event, file=log)


@tool("weather")
def weather(city: str) -> str:
    """Today's weather in a city."""
    note(f"tool {city}")
    if city == "Atlantis":
        raise LookupError("no such city")
    SEEN.append(city)
    return f"sunny in {city}, lookup {len(SEEN)}"


def model(prompt):
    if "Write up" in prompt.text:
        return "Report: " + re.findall(r"(?:sunny|rain|snow) in [\w ,]+", prompt.text)[-1]
    city = re.search(r"weather in (\w+)", prompt.text)[1]
    if city == "Loop":
        time.sleep(0.1 if len(prompt.tool_results) < 3 else 60)
    elif prompt.tool_results:
        return prompt.tool_results[-1]
    note(f"model {city}")
    return Reply(tools=[ToolCall("weather", {"city": city})], input_tokens=1000, output_tokens=10)


def misbehave(inputs):
    print("chatter from the crew")
    match inputs.get("city"):
        case "raise":
            raise ValueError("no such city, key sk-proj-abcdefghijklmnopqrstuvwxyz0123")
        case "exit":
            os._exit(0)
        case "segfault":
            ctypes.string_at(0)
        case "ask":
            try:
                input("Which city? ")
            except EOFError:
                return {"city": "Oslo"}
        case "hang" if not Path("released").exists():
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
            note(f"child {child.pid}")
            time.sleep(60)
    return inputs


def forecast():
    llm = ScriptedLLM(model, model="scripted")
    agent = Agent(role="Forecaster", goal="Forecast", backstory="Sage", tools=[weather], llm=llm)
    look = Task(
        name="look", description="Find the weather in {city}.", expected_output="It", agent=agent
    )
    write = Task(name="write", description="Write up.", expected_output="A line", agent=agent)
    return Crew(agents=[agent], tasks=[look, write], before_kickoff_callbacks=[misbehave])


shared_crew = forecast()


@CrewBase
class Forecasting:
    agents_config = tasks_config = None

    @crew
    def crew(self):
        return forecast()


def talkative():
    from crewai.events.event_listener import event_listener

    event_listener.formatter.console.file = Path("panels.log").open("w", encoding="utf-8")  # noqa: SIM115
    made = forecast()
    return Crew(agents=made.agents, tasks=made.tasks, verbose=True)


def broken():
    raise RuntimeError("the factory is broken")
