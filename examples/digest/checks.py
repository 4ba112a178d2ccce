import json
import re

from crewtrace import Run


def every_figure_has_a_source(run: Run) -> bool | str:
    """A story with a number in it links to an address that a tool really returned."""
    fetched = " ".join(call.result or "" for call in run.tool_calls)
    for story in json.loads(run.output)["stories"]:
        if not re.search(r"\d", story["summary"]):
            continue
        if not story.get("url"):
            return f"no URL for: {story['summary']}"
        if f'"{story["url"]}"' not in fetched:
            return f"{story['url']} is not on the wire"
    return True
