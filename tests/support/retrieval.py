"""Knowledge and memory on real stores, with an embedder that is reached over HTTP."""

import zlib
from contextlib import contextmanager

from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource
from crewai.memory.unified_memory import Memory

from tests.support.crews import DONE, agent, crew, task
from tests.support.json_server import answering
from tests.support.model_server import say, say_json

FACT = "Refunds take 30 days"


@contextmanager
def embedder():
    """Gives CrewAI's settings for it, and the tokens that it bills for each request."""
    bills = []

    def answer(_path, request):
        texts = request["input"]
        bills.append(sum(len(text.split()) for text in texts))
        data = [
            {"object": "embedding", "index": n, "embedding": [1, zlib.crc32(text.encode()) / 2**36]}
            for n, text in enumerate(texts)
        ]
        usage = {"prompt_tokens": bills[-1], "total_tokens": bills[-1]}
        return {"object": "list", "model": request["model"], "data": data, "usage": usage}

    with answering(answer) as url:
        config = {
            "model_name": "text-embedding-3-small",
            "api_key": "invented",
            "api_base": f"{url}/v1",
        }
        yield {"provider": "openai", "config": config}, bills


def analyst(request):
    """The model behind memory."""
    if "ExtractedMemories" in str(request.get("response_format")):
        return say_json(memories=[FACT])
    metadata = {"entities": [], "dates": [], "topics": []}
    return say_json(suggested_scope="/", categories=[], importance=0.5, extracted_metadata=metadata)


def informed_crew(world, settings, folder, fact=FACT):
    def clerk(request):
        return say("the refund policy") if "rewrite" in str(request["messages"]).lower() else DONE

    memory = Memory(llm=world.llm(analyst), embedder=settings, storage=str(folder / "memory"))
    source = StringKnowledgeSource(content=fact)
    informed = crew(
        task(agent(world.llm(clerk))), memory=memory, knowledge_sources=[source], embedder=settings
    )
    return informed, memory
