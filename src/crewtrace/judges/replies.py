"""Parses a judge's reply. Anything short of one clear answer of its own is no judgement."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from crewtrace.rules.judge_question import YES_NO, Judgement, NoJudgement, Question
from crewtrace.text import one_line

_LONGEST_REASON = 2000
_FORM_KEYS = ["reason", "tag", "verdict"]  # those of `reply_form`

_DRESS = r"[\s*_`\"']{0,8}"  # Markdown and JSON around a word
_VALUE = (
    rf"(?P<value>{'|'.join(YES_NO)}|-?\d+(?:\.\d+)?)(?: ?(?:/|out of) ?(?P<top>\d+))?"
    r"[*_`\"']{0,4}(?= *(?:$|[}(]|because\b|"
    r"[.,;:!](?!\d| *(?:or )?(?:yes|no)\W*$| *(?:only )?(?:if|unless|provided)\b)|"
    r"(?:[\u2013\u2014] *|- +)[a-z]))"
)
_FLAGS = re.IGNORECASE | re.MULTILINE
_LABELLED = re.compile(rf"\b(?:verdict|answer|score|rating){_DRESS}[:=]{_DRESS}{_VALUE}", _FLAGS)
# "1." opens a list as often as it gives a score.
_OPENING = re.compile(rf"^{_DRESS}(?!\d+[.:] +\S){_VALUE}", _FLAGS)
_THOUGHTS = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)
# What stands before a label that opens a line, a sentence or a JSON field.
_BEFORE_A_LABEL = re.compile(
    r"(?:^|[.!?{,] *)[^\w\n]{0,12}(?:(?:final|overall|my)[ _]){0,2}\Z", _FLAGS
)
# A verdict in plain words: "so my answer is no.", but not "there is no source" or a JSON field.
_IN_WORDS = re.compile(
    r"(?:(?<!\": )(?<!\": \")(?<!or )(?<!/)\b(?=yes|no)"
    r"|\b(?:is|be|so|say|therefore|thus|hence|overall),? (?:an? )?[*_`\"']{0,4}(?=[a-z])"
    r"|\b(?:score|rating|rate|give)\b[^.\n\d\"]{1,24})" + _VALUE,
    _FLAGS,
)
_ENDS_ON_NO = re.compile(
    r"(?:(?<!or )(?<!/)\bno(?: (?:it|they|this|that) \w+(?: not|n['\u2019]t))?[^\w\"}]*"
    r"|\"(?:final|conclusion|decision)\w*\": ?\"no\"\W*)\Z",
    re.IGNORECASE,
)
_HEDGE = re.compile(r"\b(?:but|however|(?:al)?though|except|yet|actually|wait)\b", _FLAGS)
_DENIAL = re.compile(
    r"[.!?\n].*(?:\b(?:no|not|none|never|cannot|fails?)\b|n['\u2019]t\b)", _FLAGS | re.DOTALL
)


def read(reply: str, question: Question) -> Judgement:
    reply = _in_lines(_THOUGHTS.sub("", reply.replace("\r\n", "\n")).strip(), question)
    tagged = re.compile(rf"verdict\W{{0,3}}{question.tag}{_DRESS}:{_DRESS}{_VALUE}", _FLAGS)
    found = list(tagged.finditer(reply))
    # Each tagged line must be read: the one that cannot be may be the last word.
    tags = re.findall(rf"verdict\W{{0,3}}{question.tag}(?!{_DRESS}:{_DRESS}<)", reply, _FLAGS)
    is_tagged = bool(tags)
    if not is_tagged:  # models often drop the tag, or the whole form
        found = [*_LABELLED.finditer(reply), *filter(None, [_OPENING.match(reply)])]
    stated = found if is_tagged else [match for match in found if _stands_alone(match)]
    if not stated or len(found) < len(tags):
        raise _refusal("no verdict", reply)
    verdicts = {_verdict(match) for match in found}
    rest = reply[min(match.end() for match in stated) :]
    if len(verdicts | _later_verdicts(rest, question)) > 1:
        raise _refusal("verdicts that disagree", reply)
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


def _in_lines(reply: str, question: Question) -> str:
    """Spell a filled-in form as the two lines that were asked for, so that one reading serves."""
    try:
        pairs = json.loads(reply, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return reply
    if not isinstance(pairs, tuple) or sorted(key for key, _ in pairs) != _FORM_KEYS:
        return reply
    form = dict(pairs)
    tag = f" {question.tag}" if question.tag in str(form["tag"]) else ""
    return f"Reason: {form['reason']}\nVerdict{tag}: {form['verdict']}"


def looks_sound(judgement: Judgement, question: Question) -> bool:
    """Check a verdict whose reply is gone, by the reason that was left when it was taken out."""
    reason = judgement.reason
    if _OPENING.match(reason):  # then the reason is the whole reply
        with suppress(NoJudgement):
            is_whole = " " not in reason or not reason[-1].isalnum()
            return is_whole and read(reason, question).value == judgement.value
        return False
    was_in_a_sentence = re.search(r"\w [.,;:!] +\w", reason)
    closing = _later_verdicts(re.split(r"(?<=[.!?]) ", reason)[-1], question)
    others = {YES_NO.get(str(each), each) for each in closing} - {judgement.value}
    return not (was_in_a_sentence or others or question.tag in reason)


def _stands_alone(match: re.Match[str]) -> bool:
    """Tell whether an untagged verdict is the reply's own, and not a passing phrase in it."""
    reply = match.string
    if match.re is _LABELLED:
        return bool(_BEFORE_A_LABEL.search(reply, max(0, match.start() - 60), match.start()))
    # An opening word is only a way to begin, if what follows takes it back.
    rest = reply[match.end() :].lstrip(".!,:; \n")
    return not (_HEDGE.search(rest) or (_verdict(match) == "yes" and _DENIAL.search(rest)))


def _later_verdicts(text: str, question: Question) -> set[str | float]:
    said = {
        _verdict(match) for pattern in (_LABELLED, _IN_WORDS) for match in pattern.finditer(text)
    }
    said |= {"no"} if _ENDS_ON_NO.search(text) else set()
    return {each for each in said if isinstance(each, str) == (question.scale is None)}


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
