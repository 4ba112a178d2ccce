"""Apart from the other targets, since making a Flow loads LanceDB, which takes seconds."""

from crewai.flow.flow import Flow, listen, router, start
from pydantic import BaseModel


class Claim(BaseModel):
    amount: int = 0
    decision: str = ""


class Claims(Flow[Claim]):
    @start()
    def receive(self):
        return self.state.amount

    @router(receive)
    def triage(self):
        amount = int(self.state.amount)
        return "small" if amount < 100 else "large" if amount < 1000 else "suspect"

    @listen("small")
    def pay(self):
        self.state.decision = "paid"

    @listen("large")
    def review(self):
        self.state.decision = "reviewed"

    @listen("suspect")
    def investigate(self):
        self.state.decision = "investigated"


shared_flow = Claims()
