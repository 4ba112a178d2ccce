"""Count each call and each token once, however many spans describe it."""

from __future__ import annotations

from crewtrace import conventions as names
from crewtrace.ingest.content import is_cut
from crewtrace.ingest.duplicate_calls import Fragments, same_response
from crewtrace.ingest.facts import Facts, count_of, text_of
from crewtrace.ingest.repairs import mend
from crewtrace.ingest.tree import Node
from crewtrace.model.usage import Usage
from crewtrace.pricing import Special, cost_usd, hosted_tool_price


def count_once(nodes: list[Node]) -> None:
    """Afterwards, adding up the facts of `nodes` (parents first) gives the true totals."""
    _merge_repeated_calls(nodes)
    if not all(node.facts.own for node in nodes):
        mend(nodes)
        for kept, repeat in same_response([node for node in nodes if node.facts.kind == "llm"]):
            _merge_model_calls(kept, [repeat])
        _undo_running_totals(nodes)
    _drop_repeated_totals(nodes)
    if sum(node.parent is None for node in nodes) > 1:
        _drop_repeats_across_gaps(nodes)
    for node in nodes:
        if parent := node.parent:
            is_total = parent.facts.kind != "llm" and parent.facts.usage is not None
            node.covered = parent.covered or is_total
    _price_all(nodes)


def _price_all(nodes: list[Node]) -> None:
    for node in nodes:
        facts = node.facts
        if facts.hosted:
            _price_hosted_tool(node)
        elif facts.usage or facts.refused or facts.embedding_tokens:
            _price(node)


def _merge_repeated_calls(nodes: list[Node]) -> None:
    """A call directly inside another of its kind is the same call; one under a tool is not."""
    inside: dict[Node, list[Node]] = {}  # the nearest calls below a span
    for node in reversed(nodes):
        facts, inner = node.facts, inside.pop(node, [])
        if facts.own:  # two spans of ours are always two calls
            inner = [n for n in inner if not n.facts.own]
        if any(n.facts.own and _could_repeat(facts, n.facts) for n in inner):
            node.facts = Facts()  # another tool's wrapper around a call that we recorded
        elif facts.kind == "llm":
            inner = _merge_model_calls(node, [n for n in inner if n.facts.kind == "llm"])
        elif facts.kind == "embedding":
            same = [n for n in inner if n.facts.kind == "embedding"]
            for repeat in same if facts.own else [node] * bool(same):
                repeat.facts = Facts()
            inner = same if same and not facts.own else [node]
        elif facts.kind == "tool":
            same = [n for n in inner if _could_repeat(facts, n.facts)]
            if facts.own or len(same) == 1:
                for repeat in same:
                    if not facts.own:
                        _take_details(facts, repeat)
                    repeat.facts = Facts()
            inner = [node]
        elif facts.kind != "other":
            continue
        if node.parent and inner:
            inside.setdefault(node.parent, []).extend(inner)


def _take_details(facts: Facts, inner: Node) -> None:
    """A framework catches what the tool's own span saw it raise."""
    if inner.failed and facts.outcome is None:
        facts.outcome = "error"
    if facts.arguments is None and not is_cut(inner.span, inner.facts.arguments_key):
        facts.arguments, facts.arguments_cut = inner.facts.arguments, inner.facts.arguments_cut
    if facts.output is None and not is_cut(inner.span, inner.facts.output_key):
        facts.output = inner.facts.output


def _could_repeat(outer: Facts, inner: Facts) -> bool:
    return outer.kind == inner.kind and (outer.kind != "tool" or outer.subject == inner.subject)


def _merge_model_calls(outer: Node, inner: list[Node]) -> list[Node]:
    """Returns the spans that stand for real calls."""
    facts = outer.facts
    if len(inner) > 1 and not facts.own:
        # A wrapper around several requests. Its usage is a total, like an agent's.
        facts.kind = "other"
        return inner
    usages = [node.facts.usage for node in inner if node.facts.usage]
    if usages:
        below = total_of(usages)
        # Ours is taken from the provider's reply. Of other tools', the inner is nearer to it.
        above = facts.usage or Usage()
        first, second = (above, below) if facts.own else (below, above)
        facts.usage = Usage(*(b if a is None else a for a, b in zip(first, second, strict=True)))
    for node in inner:
        if not facts.own:
            facts.model = node.facts.model or facts.model
            facts.provider = node.facts.provider or facts.provider
            facts.asked_for_tools |= node.facts.asked_for_tools
            facts.finish_reason = node.facts.finish_reason or facts.finish_reason
        if facts.cost_usd is None and len(inner) == 1:
            facts.cost_usd = node.facts.cost_usd
        node.facts = Facts()
    return [outer]


def _drop_repeated_totals(nodes: list[Node]) -> None:
    """Calls' own usage comes first. Failing that, a total stands for what no inner one holds."""
    has_calls_below: set[Node | None] = set()
    totals_below: dict[Node | None, list[Usage]] = {}
    for node in reversed(nodes):
        facts, inner = node.facts, totals_below.pop(node, [])
        if node in has_calls_below or (facts.kind == "llm" and facts.usage):
            has_calls_below.add(node.parent)
            if facts.kind != "llm":
                facts.usage = facts.cost_usd = None
            continue
        if facts.usage and inner:
            rest = Usage(*map(_remainder, facts.usage, total_of(inner)))
            facts.usage, facts.cost_usd = rest if rest.input or rest.output else None, None
        if facts.usage:
            inner.append(facts.usage)
        if inner:
            totals_below.setdefault(node.parent, []).append(total_of(inner))


def _drop_repeats_across_gaps(nodes: list[Node]) -> None:
    """Until the spans between them arrive, only their times say that one span is in another."""
    fragments = Fragments(nodes)
    for node in nodes:
        facts = node.facts
        if not facts.usage:
            continue
        for inner in fragments.maybe_inside(node):
            if facts.kind != "llm":
                facts.usage = facts.cost_usd = None
                break
            is_alike = inner.facts.usage and inner.facts.usage[:2] == facts.usage[:2]
            if is_alike and inner.facts.kind == "llm" and not inner.facts.own:
                inner.facts = Facts()


def _undo_running_totals(nodes: list[Node]) -> None:
    counted: dict[str, Usage] = {}
    for facts in (node.facts for node in nodes):
        if facts.running_total and (so_far := facts.usage):
            facts.usage = Usage(*map(_remainder, so_far, counted.get(facts.running_total, Usage())))
            counted[facts.running_total] = so_far


def _remainder(total: int | None, counted: int | None) -> int | None:
    return None if total is None else max(0, total - (counted or 0))


def _price(node: Node) -> None:
    facts, attributes = node.facts, node.span.attributes
    usage = Usage(facts.embedding_tokens, 0) if facts.embedding_tokens else facts.usage
    facts.refused = facts.refused and not (usage and (usage.input or usage.output))
    if facts.refused:
        facts.cost_usd = 0.0
    elif facts.cost_usd is None and facts.model and usage:
        if usage.input is None or usage.output is None:
            return
        facts.cost_usd = cost_usd(
            facts.model,
            facts.provider,
            usage.input,
            usage.output,
            usage.cached,
            usage.cache_write,
            node.span.start_ns,
            asked_for=text_of(attributes, names.REQUEST_MODEL),
            special=Special(
                count_of(attributes, names.HOUR_CACHE_WRITE_TOKENS) or 0,
                count_of(attributes, names.AUDIO_INPUT_TOKENS) or 0,
                count_of(attributes, names.AUDIO_OUTPUT_TOKENS) or 0,
                text_of(attributes, names.SERVICE_TIER),
                count_of(attributes, names.IMAGE_INPUT_TOKENS) or 0,
                count_of(attributes, names.IMAGE_OUTPUT_TOKENS) or 0,
            ),
        )


def _price_hosted_tool(node: Node) -> None:
    facts, attributes = node.facts, node.span.attributes
    if facts.cost_usd is None:
        models = (text_of(attributes, key) for key in (names.RESPONSE_MODEL, names.REQUEST_MODEL))
        provider, tools = text_of(attributes, names.PROVIDER), (facts.subject, facts.alias)
        each = hosted_tool_price(tools, list(models), provider, node.span.start_ns)
        uses = count_of(attributes, names.TOOL_BILLED_USES)
        facts.cost_usd = each and each * (1 if uses is None else uses)


def total_of(usages: list[Usage]) -> Usage:
    """Each count's known values added up; None where there are none."""
    known = ([n for n in counts if n is not None] for counts in zip(*usages, strict=True))
    return Usage(*(sum(counts) if counts else None for counts in known))
