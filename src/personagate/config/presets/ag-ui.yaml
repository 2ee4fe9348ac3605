headers: {Accept: text/event-stream}
body:
  threadId: "{{ session }}"
  runId: "{{ request_id }}"
  messages: "{{ history }}"
  state: {}
  tools: []
  context: []
  forwardedProps: {}
history_item: {id: "{{ id }}", role: "{{ role }}", content: "{{ text }}"}
attach:
  history_item: {content: [{type: text, text: "{{ text }}"}, "{{ attachments }}"]}
  item:
    type: document
    source: &source {type: data, value: "{{ attachment.base64 }}", mimeType: "{{ attachment.media_type }}"}
  image_item: {type: image, source: *source}
reply: []
events:
  - when: "@.type == 'TEXT_MESSAGE_CONTENT' || @.type == 'TEXT_MESSAGE_CHUNK'"
    id: $.messageId
    delta: $.delta
  - when: "@.type == 'REASONING_MESSAGE_CONTENT' || @.type == 'REASONING_MESSAGE_CHUNK' || @.type == 'THINKING_TEXT_MESSAGE_CONTENT'"
    reasoning: $.delta
  - when: "@.type == 'TOOL_CALL_START' || @.type == 'TOOL_CALL_ARGS' || @.type == 'TOOL_CALL_CHUNK'"
    tool: {id: $.toolCallId, name: $.toolCallName, more_args: $.delta}
  - {when: "@.type == 'TOOL_CALL_RESULT'", tool: {id: $.toolCallId, result: $.content}}
  - {when: "@.type == 'ACTIVITY_SNAPSHOT'", id: $.messageId, card: $.content}
  # MESSAGES_SNAPSHOT is the whole thread.
  - each: $.messages[*]
    after: "@.role == 'user'"
    when: "@.role == 'assistant'"
    id: $.id
    content: $.content
    tools: $.toolCalls
  - {each: "$.messages[*]", after: "@.role == 'user'", when: "@.role == 'tool'", tool: {id: $.toolCallId, result: $.content}}
  - {when: "@.type == 'RUN_FINISHED'", state: finished, shows_tools: true}
  - when: "@.type == 'RUN_FINISHED' && (@.outcome.type == 'interrupt' || @.outcome.type == 'cancelled')"
    error: $.outcome
  - {when: "@.type == 'RUN_ERROR'", error: $.message}
