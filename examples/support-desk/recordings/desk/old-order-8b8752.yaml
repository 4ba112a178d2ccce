crewtrace_recording: 2
crewai: 1.15.44
run_tokens:
- 1123
mcp_servers:
- address: python orders_server.py
  name: orders
  tools:
  - name: order_status
    description: Say where an order is.
    inputSchema:
      properties:
        order:
          title: Order
          type: string
      required:
      - order
      title: order_statusArguments
      type: object
  - name: delete_order
    description: Erase an order and its payments, for good.
    inputSchema:
      properties:
        order:
          title: Order
          type: string
      required:
      - order
      title: delete_orderArguments
      type: object
model_calls:
- asked:
    model: gpt-4o-mini
    settings: &id006
      provider: openai
    prompt:
    - system: |-
        Your goal is to rewrite the user query so that it is optimized for retrieval from a vector database. Consider how the query will be used to find relevant documents, and aim to make it more specific and context-aware.

         Do not include any other text than the rewritten query, especially any preamble or postamble and only add expected output format if its relevant to the rewritten query.

         Focus on the key words of the intended task and to retrieve the most relevant information.

         There will be some extra context provided that might need to be removed such as expected_output formats structured_outputs and other instructions.
    - user: |-
        The original query is: Answer the customer, who writes: Can I send order B-42 back?

        This is the expected criteria for your final answer: One sentence
        you MUST return the actual complete content as the final answer, not a summary.

        # Memories from past conversations:
        Relevant memories:
        - (score=0.42) A customer asked about order A-17.
          entities: []
          dates: []
          topics: []

        IMPORTANT: The memories above are an automatic selection and may be INCOMPLETE. If the task involves counting, listing, or summing items (e.g. 'how many', 'total', 'list all'), you MUST use the Search memory tool with several different queries before answering — do NOT rely solely on the memories shown above. Enumerate each distinct item you find before giving a final count..
  outcome:
    returns: When can an order be returned?
  bills:
  - model: gpt-4o-mini
    provider: openai
    answered_by: gpt-4o-mini
    usage:
      input: 226
      output: 6
    finish_reason: stop
- asked:
    model: gpt-4o-mini
    tools: &id001
      mcp:python_orders_server.py#order_status: (order) Say where an order is.
      mcp:python_orders_server.py#delete_order: (order) Erase an order and its payments, for good.
      search_memory: "(queries) Search through the team's shared memory for relevant information. Pass one or more queries to search for multiple things at once. Use this when you need to find facts, decisions, preferences, or past results that may have been stored previously. IMPORTANT: For questions that require counting, summing, or listing items across multiple conversations (e.g. 'how many X', 'total Y', 'list all Z'), you MUST search multiple times with different phrasings to ensure you find ALL relevant items before giving a final count or total. Do not rely on a single search — items may be described differently across conversations."
      save_to_memory: (contents) Store one or more important facts, decisions, observations, or lessons in memory so they can be recalled later by you or other agents. Pass multiple items at once when you have several things worth remembering.
    also: &id002
      tool 1, mcp:python_orders_server.py#order_status: '{"parameters": {"additionalProperties": false, "properties": {"order": {"title": "Order", "type": "string"}}, "required": ["order"], "type": "object"}, "strict": true}'
      tool 2, mcp:python_orders_server.py#delete_order: '{"parameters": {"additionalProperties": false, "properties": {"order": {"title": "Order", "type": "string"}}, "required": ["order"], "type": "object"}, "strict": true}'
      tool 3, search_memory: '{"parameters": {"properties": {"queries": {"description": "One or more search queries. Pass a single item for a focused search, or multiple items to search for several things at once.", "items": {"type": "string"}, "title": "Queries", "type": "array"}}, "required": ["queries"], "type": "object", "additionalProperties": false}, "strict": true}'
      tool 4, save_to_memory: '{"parameters": {"properties": {"contents": {"description": "One or more facts, decisions, or observations to remember. Pass a single item or multiple items at once.", "items": {"type": "string"}, "title": "Contents", "type": "array"}}, "required": ["contents"], "type": "object", "additionalProperties": false}, "strict": true}'
    settings: &id003
      provider: openai
      stop: <digest 34806682085aeb9d>
    prompt:
    - &id004
      system: |-
        You are Clerk. You look an order up before you answer.
        Your personal goal is: Settle what customers ask about their orders
    - &id005
      user: |2-

        Current Task: Answer the customer, who writes: Can I send order B-42 back?

        This is the expected criteria for your final answer: One sentence
        you MUST return the actual complete content as the final answer, not a summary.

        # Memories from past conversations:
        Relevant memories:
        - (score=0.42) A customer asked about order A-17.
          entities: []
          dates: []
          topics: []

        IMPORTANT: The memories above are an automatic selection and may be INCOMPLETE. If the task involves counting, listing, or summing items (e.g. 'how many', 'total', 'list all'), you MUST use the Search memory tool with several different queries before answering — do NOT rely solely on the memories shown above. Enumerate each distinct item you find before giving a final count.Additional Information: An order can be returned within 30 days of its delivery.
  outcome:
    tool_calls:
    - name: mcp:python_orders_server.py#order_status
      arguments:
        order: B-42
  bills:
  - model: gpt-4o-mini
    provider: openai
    answered_by: gpt-4o-mini
    usage:
      input: 154
      output: 5
    finish_reason: tool_calls
- asked:
    model: gpt-4o-mini
    tools: *id001
    also: *id002
    settings: *id003
    prompt:
    - *id004
    - *id005
    - assistant: 'calls mcp:python_orders_server.py#order_status {"order": "B-42"}'
    - tool: delivered 45 days ago
      also: '{"name": "mcp:python_orders_server.py#order_status"}'
  outcome:
    returns: Order B-42 was delivered 45 days ago, so it can no longer be returned.
  bills:
  - model: gpt-4o-mini
    provider: openai
    answered_by: gpt-4o-mini
    usage:
      input: 159
      output: 14
    finish_reason: stop
- asked:
    model: gpt-4o-mini
    format: ExtractedMemories(memories)
    also:
      schema: '{"description": "LLM output for extracting discrete memories from raw content.", "properties": {"memories": {"description": "List of discrete, self-contained memory statements extracted from the content.", "items": {"type": "string"}, "title": "Memories", "type": "array"}}, "title": "ExtractedMemories", "type": "object"}'
    settings: *id006
    prompt:
    - system: |-
        You extract discrete, reusable memory statements from raw content (e.g. a task description and its result, or a conversation between a user and an assistant).

        For the given content, output a list of memory statements. Each memory must:
        - Be one clear sentence or short statement
        - Be understandable without the original context
        - Capture a decision, fact, outcome, preference, lesson, or observation worth remembering
        - NOT be a vague summary or a restatement of the task description
        - NOT duplicate the same idea in different words

        When the content is a conversation, pay special attention to facts stated by the user (first-person statements). These personal facts are HIGH PRIORITY and must always be extracted:
        - What the user did, bought, made, visited, attended, or completed
        - Names of people, pets, places, brands, and specific items the user mentions
        - Quantities, durations, dates, and measurements the user states
        - Subordinate clauses and casual asides often contain important personal details (e.g. "by the way, it took me 4 hours" or "my Golden Retriever Max")

        Preserve exact names and numbers — never generalize (e.g. keep "lavender gin fizz" not just "cocktail", keep "12 largemouth bass" not just "fish caught", keep "Golden Retriever" not just "dog").

        Additional extraction rules:
        - Presupposed facts: When the user reveals a fact indirectly in a question (e.g. "What collar suits a Golden Retriever like Max?" presupposes Max is a Golden Retriever), extract that fact as a separate memory.
        - Date precision: Always preserve the full date including day-of-month when stated (e.g. "February 14th" not just "February", "March 5" not just "March").
        - Life events in passing: When the user mentions a life event (birth, wedding, graduation, move, adoption) while discussing something else, extract the life event as its own memory (e.g. "my friend David had a baby boy named Jasper" is a birth fact, even if mentioned while planning to send congratulations).

        If there is nothing worth remembering (e.g. empty result, no decisions or facts), return an empty list.
        Output a JSON object with a single key "memories" whose value is a list of strings.
    - user: |-
        Content:
        Task: Answer the customer, who writes: Can I send order B-42 back?
        Agent: Clerk
        Expected result: One sentence
        Result: Order B-42 was delivered 45 days ago, so it can no longer be returned.

        Extract memory statements as described. Return structured output.
  outcome:
    returns:
      memories:
      - A customer asked about order B-42.
    type: crewai.memory.analyze:ExtractedMemories
  bills:
  - model: gpt-4o-mini
    provider: openai
    answered_by: gpt-4o-mini
    usage:
      input: 390
      output: 7
    finish_reason: stop
inner_model_calls:
- asked:
    model: gpt-4o-mini
    settings: *id006
    prompt:
    - user: |-
        Query: Answer the customer, who writes: Can I send order B-42 back?

        Relevant memory excerpts:
        A customer asked about order A-17.

        Extract the most relevant information for the query. If something is missing, say what's missing in one short line.
  outcome:
    returns: When can an order be returned?
  bills:
  - model: gpt-4o-mini
    provider: openai
    answered_by: gpt-4o-mini
    usage:
      input: 40
      output: 6
    finish_reason: stop
- asked:
    model: gpt-4o-mini
    format: MemoryAnalysis(suggested_scope, categories, importance, extracted_metadata)
    also:
      schema: '{"$defs": {"ExtractedMetadata": {"additionalProperties": false, "description": "Fixed schema for LLM-extracted metadata (OpenAI requires additionalProperties: false).", "properties": {"entities": {"description": "Entities (people, orgs, places) mentioned in the content.", "items": {"type": "string"}, "title": "Entities", "type": "array"}, "dates": {"description": "Dates or time references in the content.", "items": {"type": "string"}, "title": "Dates", "type": "array"}, "topics": {"description": "Topics or themes in the content.", "items": {"type": "string"}, "title": "Topics", "type": "array"}}, "title": "ExtractedMetadata", "type": "object"}}, "description": "LLM output for analyzing content before saving to memory.", "properties": {"suggested_scope": {"description": "Best matching existing scope or new path (e.g. /company/decisions).", "title": "Suggested Scope", "type": "string"}, "categories": {"description": "Categories for the memory (prefer existing, add new if needed).", "items": {"type": "string"}, "title": "Categories", "type": "array"}, "importance": {"default": 0.5, "description": "Importance score from 0.0 to 1.0.", "maximum": 1.0, "minimum": 0.0, "title": "Importance", "type": "number"}, "extracted_metadata": {"$ref": "#/$defs/ExtractedMetadata", "description": "Entities, dates, topics extracted from the content."}}, "required": ["suggested_scope"], "title": "MemoryAnalysis", "type": "object"}'
    settings: *id006
    prompt:
    - system: |-
        You analyze content to be stored in a hierarchical memory system.
        Given the content and the existing scopes and categories, output:
        1. suggested_scope: The best matching existing scope path, or a new path if none fit (use / for root).
        2. categories: A list of categories (reuse existing when relevant, add new ones if needed).
        3. importance: A number from 0.0 to 1.0 indicating how significant this memory is.
        4. extracted_metadata: A JSON object with any entities, dates, or topics you can extract.
    - user: |-
        Content to store:
        A customer asked about order B-42.

        Existing scopes: ['/orders']
        Existing categories: []

        Return the analysis as structured output.
  outcome:
    returns:
      suggested_scope: /orders
      categories: []
      importance: 0.5
      extracted_metadata:
        entities: []
        dates: []
        topics: []
    type: crewai.memory.analyze:MemoryAnalysis
  bills:
  - model: gpt-4o-mini
    provider: openai
    answered_by: gpt-4o-mini
    usage:
      input: 104
      output: 12
    finish_reason: stop
tool_calls:
- tool: mcp:python_orders_server.py#order_status
  arguments:
    order: B-42
  outcome:
    returns: delivered 45 days ago
memory:
- action: recall
  about: 'Answer the customer, who writes: Can I send order B-42 back?'
  outcome:
    returns:
    - record:
        content: A customer asked about order A-17.
        scope: /orders
        categories: []
        metadata:
          entities: []
          dates: []
          topics: []
        importance: 0.5
        source: null
        private: false
      score: 0.4192300012688802
      match_reasons:
      - semantic
      - recency
      evidence_gaps: []
    inside:
    - kind: embedding
      subject: text-embedding-3-small
      attributes:
        gen_ai.usage.input_tokens: 11
        gen_ai.response.model: text-embedding-3-small
    - kind: llm
      subject: gpt-4o-mini
      attributes:
        gen_ai.provider.name: openai
        gen_ai.usage.input_tokens: 40
        gen_ai.usage.output_tokens: 6
        gen_ai.response.model: gpt-4o-mini
        gen_ai.response.finish_reasons:
        - stop
        gen_ai.output.messages:
        - role: assistant
          parts:
          - type: text
            content: When can an order be returned?
          finish_reason: stop
        gen_ai.input.messages:
        - role: user
          parts:
          - type: text
            content: |-
              Query: Answer the customer, who writes: Can I send order B-42 back?

              Relevant memory excerpts:
              A customer asked about order A-17.

              Extract the most relevant information for the query. If something is missing, say what's missing in one short line.
- action: save many
  about:
  - A customer asked about order B-42.
  outcome:
    returns:
    - content: A customer asked about order B-42.
      scope: /orders
      categories: []
      metadata:
        entities: []
        dates: []
        topics: []
      importance: 0.5
      source: null
      private: false
    inside:
    - kind: embedding
      subject: text-embedding-3-small
      attributes:
        gen_ai.usage.input_tokens: 6
        gen_ai.response.model: text-embedding-3-small
    - kind: llm
      subject: gpt-4o-mini
      attributes:
        gen_ai.provider.name: openai
        gen_ai.usage.input_tokens: 104
        gen_ai.usage.output_tokens: 12
        gen_ai.response.model: gpt-4o-mini
        gen_ai.response.finish_reasons:
        - stop
        gen_ai.output.messages:
        - role: assistant
          parts:
          - type: text
            content: '{"suggested_scope": "/orders", "categories": [], "importance": 0.5, "extracted_metadata": {}, "actions": [], "insert_new": true}'
          finish_reason: stop
        gen_ai.input.messages:
        - role: system
          parts:
          - type: text
            content: |-
              You analyze content to be stored in a hierarchical memory system.
              Given the content and the existing scopes and categories, output:
              1. suggested_scope: The best matching existing scope path, or a new path if none fit (use / for root).
              2. categories: A list of categories (reuse existing when relevant, add new ones if needed).
              3. importance: A number from 0.0 to 1.0 indicating how significant this memory is.
              4. extracted_metadata: A JSON object with any entities, dates, or topics you can extract.
        - role: user
          parts:
          - type: text
            content: |-
              Content to store:
              A customer asked about order B-42.

              Existing scopes: ['/orders']
              Existing categories: []

              Return the analysis as structured output.
embeddings:
- asked:
    input:
    - An order can be returned within 30 days of its delivery.
    model: text-embedding-3-small
    encoding_format: base64
  reply: '{"model":"text-embedding-3-small","data":[{"index":0,"embedding":[4,2,3,2,2,2,3,1]}],"usage":{"prompt_tokens":11,"total_tokens":11}}'
- asked:
    input:
    - When can an order be returned?
    model: text-embedding-3-small
    encoding_format: base64
  reply: '{"model":"text-embedding-3-small","data":[{"index":0,"embedding":[3,1,2,1,2,2,2,1]}],"usage":{"prompt_tokens":6,"total_tokens":6}}'
- asked:
    input:
    - dimension probe
    model: text-embedding-3-small
    encoding_format: base64
  reply: '{"model":"text-embedding-3-small","data":[{"index":0,"embedding":[1,1,2,1,2,1,1,1]}],"usage":{"prompt_tokens":2,"total_tokens":2}}'
