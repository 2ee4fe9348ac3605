routes: {"": "{{ base }}/api/chat"}
body: {id: "{{ session }}", trigger: submit-message, messages: "{{ history }}"}
history_item: {id: "{{ id }}", role: "{{ role }}", parts: [{type: text, text: "{{ text }}"}, "{{ attachments }}"]}
attach:
  item:
    {type: file, filename: "{{ attachment.name }}", mediaType: "{{ attachment.media_type }}", url: "{{ attachment.data_url }}"}
reply: []
events:
  - {when: "@.type == 'text-delta'", delta: $.delta}
  # Text IDs repeat from one step to the next, so they do not identify a message.
  - {when: "@.type == 'text-start'", split: true}
  - {when: "@.type == 'start'", keep: {reply_id: $.messageId}}
  - {when: "@.type == 'reasoning-delta'", reasoning: $.delta}
  - {when: "@.type == 'file'", attachment: $}
  - {when: "@.data && @.transient != true && match(@.type, 'data-.*')", id: $.id, card: $.data}
  - when: "@.type == 'tool-input-available' || @.type == 'tool-input-error'"
    tool: {id: $.toolCallId, name: $.toolName, args: $.input, error: $.errorText}
  - when: "@.type == 'tool-output-available' || @.type == 'tool-output-error'"
    tool: {id: $.toolCallId, result: $.output, error: $.errorText}
  - {when: "@.type == 'tool-output-denied'", tool: {id: $.toolCallId, error: $.type}}
  - {when: "@.type == 'finish'", state: finished, shows_tools: true}
  - when: "@.type == 'finish' && match(@.finishReason, 'length|content-filter|error')"
    error: $.finishReason
  - {when: "@.type == 'error' || @.type == 'abort'", error: $.errorText}
  # Version 4 sends lines such as 0:"text", which are decoded as a code and a value.
  - {when: "@.code == '0'", delta: $.value}
  - {when: "@.code == 'f'", split: true, keep: {reply_id: $.value.messageId}}
  - {when: "@.code == 'g'", reasoning: $.value}
  - {when: "@.code == 'k'", attachment: $.value}
  - when: "@.code == '9' || @.code == 'a'"
    tool: {id: $.value.toolCallId, name: $.value.toolName, args: $.value.args, result: $.value.result}
  - {when: "@.code == 'd'", state: finished, shows_tools: true}
  - {when: "@.code == 'd' && match(@.value.finishReason, 'length|content-filter|error')", error: $.value.finishReason}
  - {when: "@.code == '3'", error: $.value}
