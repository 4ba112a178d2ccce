"""The chat as a web service. Its workers share nothing but files."""

import os

from chat import Support
from crewai.flow import HumanFeedbackPending
from crewai.flow.persistence import SQLiteFlowPersistence
from fastapi import FastAPI
from pydantic import BaseModel

import crewtrace

crewtrace.instrument(enforce="rules")
app = FastAPI()
paused = SQLiteFlowPersistence("paused.db")


class Message(BaseModel):
    user: str
    text: str


@app.post("/chats/{chat}")
def say(chat: str, message: Message):
    with crewtrace.label(user=message.user, session=chat, metadata={"channel": "web"}) as turn:
        result = Support(persistence=paused).kickoff({"message": message.text})
    return reply(result, turn.run_ids[0])


@app.post("/approvals/{approval}")
def approve(approval: str):
    with crewtrace.label() as turn:  # a resumed Flow keeps its user and session
        result = Support.from_pending(approval, paused).resume("yes")
    return reply(result, turn.run_ids[0])


@app.post("/replies/{run_id}/thumbs")
def rate(run_id: str, up: bool, reason: str | None = None):
    crewtrace.score(run_id, "thumbs", up, reason=reason)


@app.get("/worker")
def worker():
    return os.getpid()


def reply(result, run_id):
    if isinstance(result, HumanFeedbackPending):
        return {"approval": result.context.flow_id}
    return {"text": result, "run_id": run_id}
