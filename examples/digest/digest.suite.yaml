target: newsdesk.crew:DigestCrew

rules:
  the crew completes in budget:
    completes: true
    tokens: at most 10k

  the digest fits its schema:
    output: {schema: "newsdesk.schema:Digest"}

  # One day has always failed: its figure was phoned in, and has no URL.
  every figure has a source:
    python: checks.py:every_figure_has_a_source
    holds: as often as baseline

  the news comes from that day's wire:
    calls: {tool: read_wire, args: {date: {from: inputs}}}

cases: days.csv
