crewtrace_recording: 2
crewai: 1.15.44
run_tokens:
- 1226
model_calls:
- asked:
    model: scripted
    tools: &id001
      read_wire: (date) The stories filed on a date (YYYY-MM-DD), as JSON.
    also: &id002
      tool 1, read_wire: '{"parameters": {"properties": {"date": {"title": "Date", "type": "string"}}, "required": ["date"], "type": "object", "additionalProperties": false}, "strict": true}'
    settings: &id003
      stop: <digest 34806682085aeb9d>
    prompt:
    - &id004
      system: |-
        You are Researcher. You copy facts exactly, and add none of your own.
        Your personal goal is: Find out what happened today on the island of Quillmere
    - &id005
      user: |2-

        Current Task: Read the wire for 2031-04-16.

        This is the expected criteria for your final answer: One line for each story, with its headline, text and address.
        you MUST return the actual complete content as the final answer, not a summary.
  outcome:
    tool_calls:
    - name: read_wire
      arguments:
        date: '2031-04-16'
  bills:
  - model: scripted
    usage:
      input: 189
      output: 29
    finish_reason: tool_calls
- asked:
    model: scripted
    tools: *id001
    also: *id002
    settings: *id003
    prompt:
    - *id004
    - *id005
    - assistant: 'calls read_wire {"date": "2031-04-16"}'
    - tool: '[{"headline": "Wool auction sells out", "text": "Buyers took 540 bales of wool, according to the clerk.", "url": "https://wire.example/131"}, {"headline": "Pond freezes", "text": "Skating is not yet allowed.", "url": "https://wire.example/132"}]'
      also: '{"name": "read_wire"}'
  outcome:
    returns: |-
      * Wool auction sells out | Buyers took 540 bales of wool, according to the clerk. | https://wire.example/131
      * Pond freezes | Skating is not yet allowed. | https://wire.example/132
  bills:
  - model: scripted
    usage:
      input: 319
      output: 45
    finish_reason: stop
- asked:
    model: scripted
    format: Digest(date, stories)
    also:
      schema: '{"$defs": {"Story": {"properties": {"headline": {"title": "Headline", "type": "string"}, "summary": {"title": "Summary", "type": "string"}, "url": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": null, "title": "Url"}}, "required": ["headline", "summary"], "title": "Story", "type": "object"}}, "properties": {"date": {"title": "Date", "type": "string"}, "stories": {"items": {"$ref": "#/$defs/Story"}, "minItems": 1, "title": "Stories", "type": "array"}}, "required": ["date", "stories"], "title": "Digest", "type": "object"}'
    settings: *id003
    prompt:
    - system: |-
        You are Editor. You write short, plain sentences.
        Your personal goal is: Write a digest that can be read in a minute
    - user: |2-

        Current Task: Write the digest for 2031-04-16 from the researcher's notes.
        Always include the URL for each figure.
        Sum up each story in one sentence.


        This is the expected criteria for your final answer: The day's digest.
        you MUST return the actual complete content as the final answer, not a summary.
        Format your final answer according to the following OpenAPI schema: {
          "properties": {
            "date": {
              "title": "Date",
              "type": "string"
            },
            "stories": {
              "items": {
                "properties": {
                  "headline": {
                    "title": "Headline",
                    "type": "string"
                  },
                  "summary": {
                    "title": "Summary",
                    "type": "string"
                  },
                  "url": {
                    "anyOf": [
                      {
                        "type": "string"
                      },
                      {
                        "type": "null"
                      }
                    ],
                    "default": null,
                    "title": "Url"
                  }
                },
                "required": [
                  "headline",
                  "summary",
                  "url"
                ],
                "title": "Story",
                "type": "object",
                "additionalProperties": false
              },
              "minItems": 1,
              "title": "Stories",
              "type": "array"
            }
          },
          "required": [
            "date",
            "stories"
          ],
          "title": "Digest",
          "type": "object",
          "additionalProperties": false
        }

        IMPORTANT: Preserve the original content exactly as-is. Do NOT rewrite, paraphrase, or modify the meaning of the content. Only structure it to match the schema format.

        Do not include the OpenAPI schema in the final output. Ensure the final output does not include any code block markers like ```json or ```python.

        This is the context you're working with:
        * Wool auction sells out | Buyers took 540 bales of wool, according to the clerk. | https://wire.example/131
        * Pond freezes | Skating is not yet allowed. | https://wire.example/132

        Provide your complete response:
  outcome:
    returns:
      date: '2031-04-16'
      stories:
      - headline: Wool auction sells out
        summary: Buyers took 540 bales of wool, according to the clerk.
        url: https://wire.example/131
      - headline: Pond freezes
        summary: Skating is not yet allowed.
        url: https://wire.example/132
    type: newsdesk.schema:Digest
  bills:
  - model: scripted
    usage:
      input: 576
      output: 68
    finish_reason: stop
tool_calls:
- tool: read_wire
  arguments:
    date: '2031-04-16'
  outcome:
    returns: '[{"headline": "Wool auction sells out", "text": "Buyers took 540 bales of wool, according to the clerk.", "url": "https://wire.example/131"}, {"headline": "Pond freezes", "text": "Skating is not yet allowed.", "url": "https://wire.example/132"}]'
