"""What the offline model answers. It sees the prompt and nothing else, as a real one would."""

import json
import re

from crewtrace.testing import Prompt, ToolCall
from newsdesk.schema import Digest, Story

# These look only for the crew's own words, since CrewAI's wording around them may change.
_NOTE = re.compile(r"\* (.+) \| (.+) \| (none|https://[\w./]+\w)")
_ASKS_FOR_URLS = re.compile(r"\b(URL|link)s? (for|of) (each|every) figure", re.IGNORECASE)


def researcher(prompt: Prompt) -> ToolCall | str:
    if not prompt.tool_results:
        return ToolCall("read_wire", {"date": _date(prompt)})
    stories = json.loads(prompt.tool_results[-1])
    notes = [f"* {each['headline']} | {each['text']} | {each['url'] or 'none'}" for each in stories]
    return "\n".join(notes) or "Nothing was filed."


def editor(prompt: Prompt) -> Digest:
    """Unless it is asked for URLs, it takes "according to" as credit enough."""
    is_asked = _ASKS_FOR_URLS.search(prompt.text)
    stories = []
    for headline, text, url in _NOTE.findall(prompt.text):
        is_linked = url != "none" and (is_asked or "according to" not in text)
        stories.append(Story(headline=headline, summary=text, url=url if is_linked else None))
    return Digest(date=_date(prompt), stories=stories)


def _date(prompt: Prompt) -> str:
    return re.findall(r"for (\d{4}-\d\d-\d\d)", prompt.text)[0]
