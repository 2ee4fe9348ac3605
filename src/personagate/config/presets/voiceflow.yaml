routes:
  (?P<base>.*)/v4/project/(?P<project>[^/]+)(/environment/(?P<alias>[^/]+))?(/session)?: &interact
    "{{ base }}/v4/interact"
  (?P<base>.*?)(/v4/interact)?: *interact
values: {alias: main}
headers: {authorization: "{{ api_key }}"}
start:
  url: "{{ base }}/v4/project/{{ project }}/environment/{{ alias }}/session"
  body: {userID: "{{ user_id }}"}
  keep: {session_key: $.sessionKey}
  then_headers: {authorization: "{{ session_key }}"}
greeting: {body: {action: {type: launch}}}
body: {action: {type: text, payload: "{{ message }}"}}
click_body: {action: "{{ button.payload }}"}
end_when: "@.traces[?@.type == 'live-agent-handoff' || @.type == 'call-forward']"
reply: []
events:
  - each: &traces $.traces[*]
    when: "@.type == 'text' || @.type == 'speak' || @.type == 'live-agent-handoff'"
    message: $.payload.message
  - {each: *traces, when: "@.type == 'choice'", buttons: $.payload.buttons}
  - {each: *traces, when: "@.type == 'cardV2'", card: $.payload}
  - {each: *traces, when: "@.type == 'carousel'", card: $.payload.cards}
  - {each: *traces, when: "@.type == 'visual'", attachment: $.payload.image}
  - {each: *traces, when: "@.type == 'completion' && @.payload.state == 'start'", split: true}
  - {each: *traces, when: "@.type == 'completion'", delta: $.payload.content}
  - {each: *traces, when: "@.type == 'reasoning' && @.payload.state == 'final'", reasoning: $.payload.message}
  # Custom actions and widget extensions are rendered by the client.
  - {each: *traces, when: "@.defaultPath || match(@.type, 'ext_.*')", card: $.payload}
