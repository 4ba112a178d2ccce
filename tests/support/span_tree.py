"""Reads stored spans back as a tree."""

import json
from dataclasses import dataclass, field

from crewtrace import conventions as names


@dataclass
class Node:
    kind: str
    status: str
    run_id: str
    attributes: dict
    parent: "Node | None" = field(default=None, repr=False)
    children: list = field(default_factory=list, repr=False)

    @property
    def subject(self):
        return self.attributes.get(names.SUBJECT)

    def get(self, name):
        return self.attributes.get(name)

    def json(self, name):
        return json.loads(self.attributes[name])

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()

    def all(self, kind):
        return [node for node in self.walk() if node.kind == kind]

    def one(self, kind):
        (node,) = self.all(kind)
        return node

    def outline(self, *kinds):
        """One indented line for each span of these kinds, with its status unless that is ok."""
        below = [line for child in self.children for line in child.outline(*kinds)]
        if self.kind not in kinds:
            return below
        line = self.kind if self.kind == "llm" else f"{self.kind} {self.subject}"
        line += " (retry)" * bool(self.get(names.RETRY))
        line += f" [{self.status}]" * (self.status != "ok")
        return [line, *(f"  {line}" for line in below)]


def roots(traced):
    rows = traced.sql(
        "select span_id, parent_span_id, run_id, kind, status, output, attributes::varchar as held"
        " from spans order by start_time"
    )
    nodes = {
        row["span_id"]: Node(row["kind"], row["status"], row["run_id"], json.loads(row["held"]))
        for row in rows
    }
    for row in rows:
        nodes[row["span_id"]].attributes.setdefault(names.OUTPUT, row["output"])
        if row["parent_span_id"]:
            node, parent = nodes[row["span_id"]], nodes[row["parent_span_id"]]
            node.parent = parent
            parent.children.append(node)
    return [node for node in nodes.values() if node.parent is None]


def root(traced):
    (only,) = roots(traced)
    return only
