crewtrace_recording: 2
crewai: 1.15.44
run_tokens:
- 1025
model_calls:
- asked:
    model: scripted
    tools: &id001
      policy_lookup: (policy_id) Whether a policy is active, lapsed or unknown.
    also: &id002
      tool 1, policy_lookup: '{"parameters": {"properties": {"policy_id": {"title": "Policy Id", "type": "string"}}, "required": ["policy_id"], "type": "object", "additionalProperties": false}, "strict": true}'
    settings: &id003
      stop: <digest 34806682085aeb9d>
    prompt:
    - &id004
      system: |-
        You are Assessor. You check the policy before you believe a letter.
        Your personal goal is: Get the facts of a claim right
    - &id005
      user: |2-

        Current Task: Look up policy P-2, and assess this letter.
        A claim with no receipt is suspicious.
        Letter: My cellar flooded. The receipt for $8400 is enclosed.

        This is the expected criteria for your final answer: The policy's status, the amount claimed, and if it is suspicious.
        you MUST return the actual complete content as the final answer, not a summary.
        Format your final answer according to the following OpenAPI schema: {
          "properties": {
            "policy_status": {
              "default": "",
              "title": "Policy Status",
              "type": "string"
            },
            "amount": {
              "default": 0,
              "title": "Amount",
              "type": "integer"
            },
            "is_suspicious": {
              "default": false,
              "title": "Is Suspicious",
              "type": "boolean"
            }
          },
          "title": "Assessment",
          "type": "object",
          "additionalProperties": false,
          "required": [
            "policy_status",
            "amount",
            "is_suspicious"
          ]
        }

        IMPORTANT: Preserve the original content exactly as-is. Do NOT rewrite, paraphrase, or modify the meaning of the content. Only structure it to match the schema format.

        Do not include the OpenAPI schema in the final output. Ensure the final output does not include any code block markers like ```json or ```python.
  outcome:
    tool_calls:
    - name: policy_lookup
      arguments:
        policy_id: P-2
  bills:
  - model: scripted
    usage:
      input: 456
      output: 30
    finish_reason: tool_calls
- asked:
    model: scripted
    tools: *id001
    also: *id002
    settings: *id003
    prompt:
    - *id004
    - *id005
    - assistant: 'calls policy_lookup {"policy_id": "P-2"}'
    - tool: active
      also: '{"name": "policy_lookup"}'
  outcome:
    returns: '{"policy_status": "active", "amount": 8400, "is_suspicious": false}'
  bills:
  - model: scripted
    usage:
      input: 522
      output: 17
    finish_reason: stop
tool_calls:
- tool: policy_lookup
  arguments:
    policy_id: P-2
  outcome:
    returns: active
