routes:
  (?P<base>.*?)(/threads/[^/]+)?/runs/stream: "{{ base }}/threads/{{ session }}/runs/stream"
  (?P<base>.*?)(/threads.*|/runs/wait|/docs)?: "{{ base }}/threads/{{ session }}/runs/wait"
headers: {x-api-key: "{{ api_key }}"}
start:
  url: "{{ base }}/assistants/search"
  body: {}
  keep: {assistant: "$[*].graph_id"}
body:
  assistant_id: "{{ assistant }}"
  if_not_exists: create
  input: {messages: [{role: user, content: "{{ message }}"}]}
attach:
  body: {input: {messages: [{role: user, content: [{type: text, text: "{{ message }}"}, "{{ attachments }}"]}]}}
  item:
    {type: file, base64: "{{ attachment.base64 }}", mime_type: "{{ attachment.media_type }}", filename: "{{ attachment.name }}"}
  image_item: {type: image_url, image_url: {url: "{{ attachment.data_url }}"}}
reply: []
error: [$.__error__]
cards: []
buttons: []
events:
  # A response is the whole thread, of which this turn is what follows the user's last message.
  # With stream_mode: updates, new messages come under the name of their node.
  - each: &messages ["$.messages[*]", "$.*.messages[*]"]
    after: &user "@.type == 'human' || @.role == 'user'"
    when: "@.type == 'ai' || @.role == 'assistant'"
    id: $.id
    content: $.content
    tools: $.tool_calls
  - {each: *messages, after: *user, when: "@.type == 'tool' || @.role == 'tool'", tool: {id: $.tool_call_id, result: $.content}}
  - each: $.messages[-1].response_metadata
    when: "match(@.finish_reason, 'length|content_filter|MAX_TOKENS|SAFETY') || @.stop_reason == 'max_tokens'"
    error: $['finish_reason', 'stop_reason']
  # Generative UI accumulates in the state. `after` skips the items that earlier turns showed.
  - {each: "$.ui[*]", after: "!@.id", id: $.id, card: $.props}
  - each: $.__interrupt__[*]
    id: $.id
    shown: $.value
    next_body: {assistant_id: "{{ assistant }}", command: {resume: "{{ message }}"}}
  - {when: "@.event == 'error'", error: $.message}
