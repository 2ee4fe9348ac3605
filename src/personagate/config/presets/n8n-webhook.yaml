# The workflow author chooses the field names, so all common names are sent and read.
body: {message: "{{ message }}", chatInput: "{{ message }}", sessionId: "{{ session }}"}
reply:
  - $.output
  - $.reply
  - $.text
  - $.response
  - $[*].output
  - $[*].reply
  - $[*].text
  - $[*].response
attach: {body: {attachments: "{{ attachments }}"}}
error: [$.error, "$[0].error"]
events:
  # Each tool call closes one begin/end pair and opens another.
  - {when: "@.type == 'begin'", split: true, state: working}
  - {when: "@.type == 'item'", document: $.content}
  - {when: "@.type == 'end'", state: resting}
  - {when: "@.type == 'error'", error: $.content}
  - {tools: $.intermediateSteps}
  - {each: "$[0:]", tools: $.intermediateSteps}
  - each: $[?@.card || @.cards || @.attachments || @.buttons || @.quick_replies || @.quickReplies]
    card: $['card', 'cards', 'attachments']
    buttons: $['buttons', 'quick_replies', 'quickReplies']
