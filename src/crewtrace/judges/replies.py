"""Parses a judge's reply. Anything short of one clear answer of its own is no judgement."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from crewtrace.rules.judge_question import YES_NO, Judgement, NoJudgement, Question
from crewtrace.text import one_line

_LONGEST_REASON = 2000

_DRESS = r"[\s*_`\"']{0,8}"  # Markdown and JSON around a word
_VALUE = (
    rf"(?P<value>{'|'.join(YES_NO)}|-?\d+(?:\.\d+)?)(?: ?(?:/|out of) ?(?P<top>\d+))?"
    r"[*_`\"']{0,4}(?= *(?:$|[}(]|"
    r"[.,;:!](?!\d| *(?:or )?(?:yes|no)\W*$)|(?:[\u2013\u2014] *|- +)[a-z]))"
)
_FLAGS = re.IGNORECASE | re.MULTILINE
_LABELLED = re.compile(rf"\b(?:verdict|answer|score|rating){_DRESS}[:=]{_DRESS}{_VALUE}", _FLAGS)
# "1." opens a list as often as it gives a score.
_OPENING = re.compile(rf"^{_DRESS}(?!\d+[.:] +\S){_VALUE}", _FLAGS)
_THOUGHTS = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)


def read(reply: str, question: Question) -> Judgement:
    reply = _THOUGHTS.sub("", reply.replace("\r\n", "\n")).strip()
    tagged = re.compile(rf"verdict\W{{0,3}}{question.tag}{_DRESS}:{_DRESS}{_VALUE}", _FLAGS)
    found = list(tagged.finditer(reply))
    is_tagged = bool(found)
    if not is_tagged:  # models often drop the tag, or the whole form
        found = [*_LABELLED.finditer(reply), *filter(None, [_OPENING.match(reply)])]
    verdicts = {_verdict(match) for match in found}
    if len(verdicts) != 1:
        raise _refusal("verdicts that disagree" if verdicts else "no verdict", reply)
    if not is_tagged and verdicts & _verdicts_in(question):
        raise _refusal("a verdict that may be an echo of the judged text", reply)
    [verdict] = verdicts
    if question.scale is None:
        if verdict not in ("yes", "no"):
            raise _refusal("neither yes nor no", reply)
    else:
        low, high = question.scale
        other_top = any(match["top"] and float(match["top"]) != high for match in found)
        if isinstance(verdict, str) or other_top or not low <= verdict <= high:
            raise _refusal(f"no score from {low} to {high}", reply)
    value = YES_NO[verdict] if isinstance(verdict, str) else verdict
    return Judgement(value, _reason(reply, found[0].re))


def _verdict(match: re.Match[str]) -> str | float:
    word = match["value"].casefold()
    return ("yes" if YES_NO[word] else "no") if word in YES_NO else float(word)


def _verdicts_in(question: Question) -> set[str | float]:
    texts = [re.sub(r"\\[nr]|\r", "\n", text).replace("\\", "") for _, text in question.sections]
    return {
        _verdict(match)
        for whole in texts
        for text in (whole, _THOUGHTS.sub("", whole))
        for pattern in (_LABELLED, _OPENING)
        for match in pattern.finditer(text)
    }


def _reason(reply: str, verdict: re.Pattern[str]) -> str:
    reason = reply if verdict is _OPENING else verdict.sub("", reply)
    with suppress(ValueError, LookupError, RecursionError):
        fields = json.loads(reply[reply.index("{") : reply.rindex("}") + 1])
        reason = next((str(v) for k, v in fields.items() if "reason" in k.lower()), reason)
    reason = re.sub(rf"^\W*reason{_DRESS}:", "", reason.strip(), flags=re.IGNORECASE)
    return _shown(reason.strip(" \n*_`"), _LONGEST_REASON)


def _shown(text: str, longest: int) -> str:
    from crewtrace.redaction import redact  # slow to import, and most checks have no judge

    return one_line(redact(text), longest)


def _refusal(what: str, reply: str) -> NoJudgement:
    quoted = _shown(reply, 120)
    return NoJudgement(f'the judge gave {what}: "{quoted}". Check again, or name a stronger model')
