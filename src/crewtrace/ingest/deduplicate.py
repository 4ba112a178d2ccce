"""Counts each call and each token once, however many spans describe it."""

from __future__ import annotations

from crewtrace import conventions as names
from crewtrace.ingest.content import is_cut
from crewtrace.ingest.dialects.values import first_text
from crewtrace.ingest.duplicate_calls import Fragments, same_response
from crewtrace.ingest.repairs import repair
from crewtrace.ingest.repeated_totals import doubt_twin_calls, remainder, settle_totals
from crewtrace.ingest.span_fields import SpanFields, count_of, text_of
from crewtrace.ingest.tree import Node
from crewtrace.model.usage import Usage, total_of
from crewtrace.pricing import SpecialUsage, cost_usd, hosted_tool_price


def count_once(nodes: list[Node]) -> None:
    """Edit `nodes` (parents first) so that adding them up gives the true totals."""
    _merge_repeated_calls(nodes)
    if has_foreign := not all(node.fields.own for node in nodes):
        repair(nodes)
        for kept, repeat in same_response([node for node in nodes if node.fields.kind == "llm"]):
            _merge_model_calls(kept, [repeat])
        _undo_running_totals(nodes)
    _drop_repeated_totals(nodes)
    if sum(node.parent is None for node in nodes) > 1:
        _drop_repeats_across_fragments(nodes)
    if has_foreign:
        settle_totals(nodes)
        doubt_twin_calls(nodes)
    for node in nodes:
        if parent := node.parent:
            is_total = parent.fields.kind != "llm" and parent.fields.usage is not None
            node.covered = parent.covered or is_total
    _price_all(nodes)


def _price_all(nodes: list[Node]) -> None:
    for node in nodes:
        fields = node.fields
        if fields.hosted:
            _price_hosted_tool(node)
        elif fields.usage or fields.refused or fields.embedding_tokens:
            _price(node)


def _merge_repeated_calls(nodes: list[Node]) -> None:
    """Merge a call with one of its kind directly inside it. One under a tool is another call."""
    inside: dict[Node, list[Node]] = {}  # the nearest calls below a span
    for node in reversed(nodes):
        fields, inner = node.fields, inside.pop(node, [])
        if fields.own:  # two spans of ours are always two calls
            inner = [n for n in inner if not n.fields.own]
        if any(n.fields.own and _could_repeat(fields, n.fields) for n in inner):
            node.fields = SpanFields()  # another tool's wrapper around a call that we recorded
        elif fields.kind == "llm":
            inner = _merge_model_calls(node, [n for n in inner if n.fields.kind == "llm"])
        elif fields.kind == "embedding":
            same = [n for n in inner if n.fields.kind == "embedding"]
            for repeat in same if fields.own else [node] * bool(same):
                repeat.fields = SpanFields()
            inner = same if same and not fields.own else [node]
        elif fields.kind == "tool":
            same = [n for n in inner if _could_repeat(fields, n.fields)]
            if fields.own or len(same) == 1:
                for repeat in same:
                    if not fields.own:
                        _take_details(fields, repeat)
                    repeat.fields = SpanFields()
            inner = [node]
        elif fields.kind != "other":
            continue
        if node.parent and inner:
            inside.setdefault(node.parent, []).extend(inner)


def _take_details(fields: SpanFields, inner: Node) -> None:
    """Copy the error and content that only the inner span saw, as when a framework catches it."""
    if inner.failed and fields.outcome is None:
        fields.outcome = "error"
    if fields.arguments is None and not is_cut(inner.span, inner.fields.arguments_key):
        fields.arguments, fields.arguments_cut = inner.fields.arguments, inner.fields.arguments_cut
    if fields.output is None and not is_cut(inner.span, inner.fields.output_key):
        fields.output = inner.fields.output


def _could_repeat(outer: SpanFields, inner: SpanFields) -> bool:
    return outer.kind == inner.kind and (outer.kind != "tool" or outer.subject == inner.subject)


def _merge_model_calls(outer: Node, inner: list[Node]) -> list[Node]:
    """Merge a model call with those inside it, and return the nodes that are real calls."""
    fields = outer.fields
    if len(inner) > 1 and not fields.own:
        # A wrapper around several requests. Its usage is a total, like an agent's.
        fields.kind = "other"
        return inner
    usages = [node.fields.usage for node in inner if node.fields.usage]
    if usages:
        below = total_of(usages)
        # Ours is taken from the provider's reply. Of other tools', the inner is nearer to it.
        above = fields.usage or Usage()
        first, second = (above, below) if fields.own else (below, above)
        fields.usage = Usage(*(b if a is None else a for a, b in zip(first, second, strict=True)))
    for node in inner:
        if not fields.own:
            fields.model = node.fields.model or fields.model
            fields.provider = node.fields.provider or fields.provider
            fields.asked_for_tools |= node.fields.asked_for_tools
            fields.usage_short |= node.fields.usage_short
            fields.finish_reason = node.fields.finish_reason or fields.finish_reason
        if fields.cost_usd is None and len(inner) == 1:
            fields.cost_usd = node.fields.cost_usd
        node.fields = SpanFields()
    return [outer]


def _drop_repeated_totals(nodes: list[Node]) -> None:
    """Reduce each total of usage to the part that no call or total inside it holds."""
    has_calls_below: set[Node | None] = set()
    totals_below: dict[Node | None, list[Usage]] = {}
    for node in reversed(nodes):
        fields, inner = node.fields, totals_below.pop(node, [])
        if node in has_calls_below or (fields.kind == "llm" and fields.usage):
            has_calls_below.add(node.parent)
            if fields.kind != "llm":
                fields.usage = fields.cost_usd = None
            continue
        if fields.usage and inner:
            fields.usage, fields.cost_usd = remainder(fields.usage, total_of(inner)), None
        if fields.usage:
            inner.append(fields.usage)
        if inner:
            totals_below.setdefault(node.parent, []).append(total_of(inner))


def _drop_repeats_across_fragments(nodes: list[Node]) -> None:
    """Drop usage repeated across missing spans, where only times show that one is in another."""
    fragments = Fragments(nodes)
    for node in nodes:
        fields = node.fields
        if not fields.usage:
            continue
        for inner in fragments.maybe_inside(node):
            if fields.kind != "llm":
                fields.usage = fields.cost_usd = None
                break
            is_alike = inner.fields.usage and inner.fields.usage[:2] == fields.usage[:2]
            if is_alike and inner.fields.kind == "llm" and not inner.fields.own:
                inner.fields = SpanFields()


def _undo_running_totals(nodes: list[Node]) -> None:
    counted: dict[str, Usage] = {}
    for fields in (node.fields for node in nodes):
        if fields.running_total and (so_far := fields.usage):
            rest = remainder(so_far, counted.get(fields.running_total, Usage()))
            fields.usage = rest or Usage(0, 0)
            counted[fields.running_total] = so_far


def _price(node: Node) -> None:
    fields, attributes = node.fields, node.span.attributes
    usage = Usage(fields.embedding_tokens, 0) if fields.embedding_tokens else fields.usage
    fields.refused = fields.refused and not (usage and (usage.input or usage.output))
    if fields.refused:
        fields.cost_usd = 0.0
    elif fields.cost_usd is None and fields.model and usage:
        if usage.input is None or usage.output is None:
            return
        tier = first_text(attributes, *names.both_names(names.SERVICE_TIER))[1]
        fields.cost_usd = cost_usd(
            fields.model,
            fields.provider,
            usage.input,
            usage.output,
            usage.cached,
            usage.cache_write,
            node.span.start_ns,
            asked_for=text_of(attributes, names.REQUEST_MODEL),
            special=SpecialUsage(
                count_of(attributes, names.HOUR_CACHE_WRITE_TOKENS) or 0,
                count_of(attributes, *names.both_names(names.AUDIO_INPUT_TOKENS)) or 0,
                count_of(attributes, *names.both_names(names.AUDIO_OUTPUT_TOKENS)) or 0,
                None if (tier and tier.lower()) in names.LIST_PRICE_TIERS else tier,
                count_of(attributes, *names.both_names(names.IMAGE_INPUT_TOKENS)) or 0,
                count_of(attributes, *names.both_names(names.IMAGE_OUTPUT_TOKENS)) or 0,
            ),
        )


def _price_hosted_tool(node: Node) -> None:
    fields, attributes = node.fields, node.span.attributes
    if fields.cost_usd is None:
        models = (text_of(attributes, key) for key in (names.RESPONSE_MODEL, names.REQUEST_MODEL))
        provider, tools = text_of(attributes, names.PROVIDER), (fields.subject, fields.alias)
        each = hosted_tool_price(tools, list(models), provider, node.span.start_ns)
        uses = count_of(attributes, names.TOOL_BILLED_USES)
        fields.cost_usd = each and each * (1 if uses is None else uses)
