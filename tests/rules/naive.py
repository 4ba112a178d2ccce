"""The rule language read naively, on plain Python runs. True, False, or None for unknown.

It shares no code with the engine. A rule is the mapping that a rule file holds.
"""

import itertools
import json
import math
import re
import unicodedata
from collections import Counter
from copy import copy
from fnmatch import fnmatchcase
from functools import partial

from tests.rules.random_runs import Partial

MISSING = object()


def every(answers):
    answers = list(answers)
    return False if False in answers else None if None in answers else True


def some(answers):
    return negated(every(map(negated, answers)))


def negated(answer):
    return None if answer is None else not answer


def listed(value):
    return value if isinstance(value, list) else [value]


def named(patterns, name):
    return any(fnmatchcase(name, pattern) for pattern in listed(patterns))


def within(quantity, least, most):
    numbers = [float(n) for n in re.findall(r"[\d.]+", str(quantity))]
    low = -math.inf if "most" in str(quantity) else numbers[0]
    high = math.inf if "least" in str(quantity) else numbers[-1]
    if least > high or most < low:
        return False
    return True if low <= least and most <= high else None


def read(text):
    """As a reader sees it."""
    if text.startswith('{"') and text.endswith("}"):
        text = json.dumps(json.loads(text), ensure_ascii=False).replace("\\n", "\n")
    lookalikes = {"\u2019": "'", "\u00a0": " ", "\u200b": None}
    return unicodedata.normalize("NFC", text.translate(str.maketrans(lookalikes)))


def word_count(text):
    spaced = "".join(f" {c} " if unicodedata.name(c, "").startswith("CJK") else c for c in text)
    return sum(any(map(str.isalnum, word)) for word in spaced.split())


def field(value, key):
    if isinstance(value, Partial):
        return Partial("")
    if isinstance(value, str) and value.startswith("{"):
        value = json.loads(value)
    return value.get(key, MISSING) if isinstance(value, dict) else MISSING


def argument(call, key, is_ban):
    """No ban passes arguments that are not a mapping."""
    return Partial("") if is_ban and not isinstance(call.args, dict) else field(call.args, key)


def text_of(value):
    if isinstance(value, Partial):
        return read(value.left)
    if value is MISSING:
        return ""
    return read(json.dumps(value) if isinstance(value, list | dict) else str(value))


def value_holds(test, value, is_ban, came_from=None):
    if not isinstance(test, dict):
        is_quantity = str(test).startswith(("at ", "between"))
        test = {"number" if is_quantity else "one_of" if isinstance(test, list) else "equals": test}
    whole = not isinstance(value, Partial)
    text = text_of(value)
    odd = None if is_ban else False  # the answer for a value of the wrong kind

    def found(is_there):
        return True if is_there else False if whole else None

    def equals(wanted):
        if isinstance(value, list):
            return (is_ban and read(str(wanted)) in map(text_of, value)) or odd
        if isinstance(wanted, int) and not text.isdigit():
            return odd
        return text.strip() == read(str(wanted))

    def one(key, wanted):
        if key in ("contains", "excludes"):
            answer = found(read(wanted).lower() in text.lower())
            return answer if key == "contains" else negated(answer)
        if key == "matches":
            return found(value is not MISSING and re.search(read(wanted), text))
        if key == "words":
            return within(wanted, word_count(text), word_count(text) if whole else math.inf)
        if key == "fields":
            return every(value_holds(t, field(value, name), is_ban) for name, t in wanted.items())
        if not whole:
            return None
        if key == "schema":
            return all(field(value, name) is not MISSING for name in wanted["required"])
        if value is MISSING:
            return False
        if key == "from":
            return some([came_from(wanted, text), isinstance(value, list) and odd])
        if key == "number":
            return within(wanted, int(text), int(text)) if text.isdigit() else odd
        return some(map(equals, listed(wanted)))

    return every(one(key, wanted) for key, wanted in test.items())


class Reading:
    """One run, as a rule with this scope sees it."""

    def __init__(self, run, scope):
        self.run, self.scope = run, scope
        self.parts = [
            part
            for part in run.parts
            if named(scope.get("task", "*"), part.task)
            and named(scope.get("agent", "*"), part.agent)
            and named(scope.get("crew", "*"), run.name)
        ]
        self.calls = [call for part in self.parts for call in part.calls]
        self.models = [call for part in self.parts for call in part.models]
        self.open = run.killed or run.lost
        self.tools_open = self.open or run.blind == "tool"
        self.models_open = self.open or run.blind == "llm"
        self.is_part = "task" in scope or "agent" in scope
        self.is_ban = False  # whether the rule passes if what is being read is false

    def negating(self):
        other = copy(self)
        other.is_ban = not self.is_ban
        return other

    def holds(self, rule):
        own = {k: v for k, v in rule.items() if k not in EACH_CALL_KEYS}
        answers = [getattr(self, f"_{key}")(value) for key, value in own.items()]
        return every([*answers, self._each_call(rule) if "each_call" in rule else True])

    def triggered(self, rule):
        return "each_call" not in rule or self.exists(True for _ in self.of(rule["each_call"]))

    def of(self, tools):
        return [call for call in self.calls if named(tools, call.tool)]

    def exists(self, answers):
        return some([*answers, None if self.tools_open else False])

    def counted(self, quantity, answers, is_open):
        answers = list(answers)
        most = math.inf if is_open else len(answers) - answers.count(False)
        return within(quantity, answers.count(True), most)

    def args(self, tests, call):
        def came_from(origin, text):
            source, _, key = origin.partition(".")

            def gave(content):
                if key:
                    return value_holds({"equals": text}, field(content, key), is_ban=False)
                # What was cut off may be the rest of the last word.
                is_cut = isinstance(content, Partial)
                there = text_of(content) + "x" * is_cut
                is_there = re.search(rf"(?<!\w){re.escape(text)}(?!\w)", there)
                return True if is_there else None if is_cut else False

            if source == "inputs":
                return gave(self.run.inputs)
            return self.exists(
                every([before(o, call), gave(o.result)]) for o in self.of(source) if o is not call
            )

        return every(
            value_holds(test, argument(call, key, self.is_ban), self.is_ban, came_from)
            for key, test in tests.items()
        )

    def _calls(self, items):
        def limit(reading, quantity, item):
            answers = (
                every([succeeded(call), reading.args(item.get("args", {}), call)])
                for call in self.of(item["tool"])
            )
            return self.counted(quantity, answers, self.tools_open)

        def one(item):
            times = str(item.get("times", "at least 1"))
            numbers = re.findall(r"\d+", times)
            yield "most" in times or limit(self, f"at least {numbers[0]}", item)
            yield "least" in times or limit(self.negating(), f"at most {numbers[-1]}", item)

        return every(every(one(spelt_out(item))) for item in listed(items))

    def _never_calls(self, items):
        return negated(
            self.exists(
                self.negating().args(item.get("args", {}), call)
                for item in map(spelt_out, listed(items))
                for call in self.of(item["tool"])
            )
        )

    def _only_calls(self, tools):
        return negated(self.exists(not named(tools, call.tool) for call in self.calls))

    def _sequence(self, order):
        [(way, tools)] = order.items()
        made = [c.tool for c in sorted(self.calls, key=lambda c: c.start) if succeeded(c)]

        def inside(short, long, match):
            rest = iter(long)
            return all(any(match(item, other) for other in rest) for item in short)

        if way == "exact":
            if not inside(made, tools, lambda name, pattern: named(pattern, name)):
                return False
            return None if self.tools_open else len(made) == len(tools)
        orders = [tools] if way == "in_order" else itertools.permutations(tools)
        return self.exists(inside(each, made, named) for each in orders)

    def beside(self, call, item, timing):
        item = spelt_out(item)

        def fits(other):
            yield timing(other)
            yield from (same(key, call, other, self.is_ban) for key in listed(item.get("same", [])))
            yield self.args(item.get("args", {}), other)

        return self.exists(every(fits(o)) for o in self.of(item["tool"]) if o is not call)

    def _each_call(self, rule):
        def one(call):
            def is_after(other):
                return every([succeeded(other), ended_by(call, other.start)])

            for item in listed(rule.get("preceded_by", [])):
                yield self.beside(call, item, lambda other: before(other, call))
            for item in listed(rule.get("never_after", [])):
                yield negated(self.negating().beside(call, item, lambda other: before(other, call)))
            for item in listed(rule.get("followed_by", [])):
                yield self.beside(call, item, is_after)
            yield self.args(rule.get("args", {}), call)
            yield value_holds(rule.get("result", {}), call.result, self.is_ban)

        return negated(self.exists(negated(every(one(c))) for c in self.of(rule["each_call"])))

    def _completes(self, wanted):
        if not self.scope:
            return (not self.run.killed and not self.run.failed) == wanted
        lasts = {p.agent if "agent" in self.scope else p.task: p for p in self.parts}.values()
        if any(p.unended for p in lasts) if self.is_part else self.run.killed:
            return not wanted
        if self.open:
            return None
        return (any(p.failed for p in lasts) if self.is_part else self.run.failed) != wanted

    def _tool_errors(self, quantity):
        return self.counted(quantity, (c.outcome == "error" for c in self.calls), self.tools_open)

    def _tool_calls(self, quantity):
        return self.counted(quantity, (True for _ in self.calls), self.tools_open)

    def _delegations(self, quantity):
        handed = (c.tool == "delegate" and c.outcome != "blocked" for c in self.calls)
        return self.counted(quantity, handed, self.tools_open)

    def _identical_calls(self, quantity):
        least = most = 0
        for tool in {call.tool for call in self.calls}:
            made = [call.args for call in self.of(tool) if call.outcome != "blocked"]
            read = Counter(json.dumps(a, sort_keys=True) for a in made if is_whole(a))
            alike = max(read.values(), default=0)
            least = max(least, alike, bool(made))
            most = max(most, alike + len(made) - read.total())
        return within(quantity, least, math.inf if self.tools_open else most)

    def _retries(self, quantity):
        return self.counted(quantity, (part.retry for part in self.parts), self.open)

    def _llm_calls(self, quantity):
        return self.counted(quantity, (True for _ in self.models), self.models_open)

    def _incomplete_answers(self, quantity):
        return self.counted(quantity, (m.was_cut for m in self.models), self.models_open)

    _steps = _llm_calls  # random runs make one model call a step

    def spent(self, quantity, amount):
        known = sum(amount(call) for call in self.models if call.metered)
        is_open = self.models_open or not all(call.metered for call in self.models)
        return within(quantity, known, math.inf if is_open else known)

    def _tokens(self, quantity):
        return self.spent(quantity, lambda call: call.read + call.written)

    def _input_tokens(self, quantity):
        return self.spent(quantity, lambda call: call.read)

    def _output_tokens(self, quantity):
        return self.spent(quantity, lambda call: call.written)

    def _cost(self, quantity):
        return self.spent(quantity, lambda call: call.cost)

    def _duration(self, quantity):
        known = sum(p.end - p.start for p in self.parts if not p.unended)
        if not self.is_part:
            known = 0 if self.scope and self.run.killed else self.run.last_seen
            known *= named(self.scope.get("crew", "*"), self.run.name)
        return within(quantity, known, math.inf if self.open else known)

    def _output(self, test):
        def one(given, failed):
            if given is None:
                return False if failed else None
            if "each" not in test:
                return value_holds(test, given, self.is_ban)
            own = {key: value for key, value in test.items() if key != "each"}
            whole = not isinstance(given, Partial)
            *lines, last = (given if whole else given.left).split("\n")
            lines = [*filter(str.strip, lines), last if whole else Partial(last)]
            return every([*(value_holds(own, line, self.is_ban) for line in lines), whole or None])

        if not self.scope:
            return one(self.run.output, self.run.failed and not self.open)
        given = [one(part.output, part.failed) for part in self.parts]
        if not self.is_part and self.parts:
            given = [one(self.run.output, self.run.failed)]
        return every([*given, None if self.open or not given else True])

    def visited(self, pattern):
        places = [part.agent for part in self.parts]
        places += [part.task for part in self.parts if "agent" not in self.scope]
        return some([*(named(pattern, place) for place in places), None if self.open else False])

    def _visits(self, patterns):
        return every(map(self.visited, listed(patterns)))

    def _never_visits(self, patterns):
        return negated(self.visited(patterns))

    def _state(self, tests):
        return value_holds({"fields": tests}, self.run.state, self.is_ban)

    def _models(self, allowed):
        answers = [named(allowed, call.model) for call in self.models]
        return every([*answers, None if self.models_open else True])

    def retrieved(self, is_wanted):
        answers = [None if self.open else False]
        for search in (search for part in self.parts for search in part.searches):
            answers.append(False if search.is_whole else None)
            for sources in search.passages:
                known = ["memory"] if search.kind == "memory" else sources
                answers.append(any(map(is_wanted, known)) if known else None)
        return some(answers)

    def _retrieves(self, patterns):
        return every(self.retrieved(partial(is_from, pattern)) for pattern in listed(patterns))

    def _never_retrieves(self, patterns):
        return negated(self.retrieved(partial(is_from, patterns)))

    def _only_retrieves(self, patterns):
        return negated(self.retrieved(lambda source: not is_from(patterns, source)))

    def _any(self, alternatives):
        return some(map(self.holds, alternatives))

    def _not(self, rule):
        return negated(self.negating().holds(rule))


EACH_CALL_KEYS = {"each_call", "preceded_by", "followed_by", "never_after", "args", "result"}


def is_from(patterns, source):
    steps = re.split(r"[/\\]", source.lower())
    stretches = itertools.combinations(range(len(steps) + 1), 2)
    return any(named(patterns, "/".join(steps[start:end])) for start, end in stretches)


def spelt_out(item):
    return item if isinstance(item, dict) else {"tool": item}


def is_whole(args):
    return not isinstance(args, Partial)


def succeeded(call):
    return None if call.outcome is None else call.outcome in ("ok", "cached")


def ended_by(call, moment):
    return None if call.end is None else call.end <= moment


def before(other, call):
    return every([succeeded(other), ended_by(other, call.start)])


def same(key, call, other, is_ban):
    ours, theirs = argument(call, key, is_ban), argument(other, key, is_ban)
    if isinstance(ours, Partial) or isinstance(theirs, Partial):
        return None
    if MISSING in (ours, theirs):
        return False
    if is_ban and isinstance(ours, list) != isinstance(theirs, list):
        return None
    return text_of(ours) == text_of(theirs)


def judged(rule, run):
    """`pass`, `fail`, `undecided`, or None where the rule does not apply."""
    scope = {key: rule[key] for key in ("crew", "task", "agent") if key in rule}
    own = {key: value for key, value in rule.items() if key not in (*scope, "when", "holds")}
    reading = Reading(run, scope)
    may_come = reading.open and named(scope.get("crew", "*"), run.name)
    present = True if reading.parts or not scope else None if may_come else False
    when = rule.get("when", {})
    met = reading.negating().holds(when)
    applies = every([present, met, reading.triggered(when), reading.triggered(own)])
    holds = reading.holds(own)
    if applies is False or (applies is None and holds):
        return None
    return {(True, True): "pass", (True, False): "fail"}.get((applies, holds), "undecided")
