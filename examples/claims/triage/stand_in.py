"""What the offline model answers. It sees the prompt and nothing else, as a real one would."""

import re

from crewtrace.testing import Prompt, ToolCall


def assessor(prompt: Prompt) -> ToolCall | dict:
    if not prompt.tool_results:
        return ToolCall("policy_lookup", {"policy_id": re.findall(r"P-\d+", prompt.text)[0]})
    letter = re.findall(r"Letter: (.*)", prompt.text)[0]
    minds_receipts = "no receipt is suspicious" in prompt.text
    return {
        "policy_status": prompt.tool_results[-1],
        "amount": sum(int(n.replace(",", "")) for n in re.findall(r"\$(\d[\d,]*)", letter)),
        "is_suspicious": minds_receipts and "no receipt" in letter,
    }
