routes:
  (?P<base>.*)/run_sse: "{{ base }}/run_sse"
  (?P<base>.*?)(/apps/(?P<app>[^/]+).*|/run|/dev-ui)?: "{{ base }}/run"
# Each attempt has its own user, because state under "user:" outlives a session.
start:
  - {url: "{{ base }}/list-apps", keep: {app: "$[*]"}}
  - url: "{{ base }}/apps/{{ app }}/users/{{ user_id }}/sessions"
    body: {}
    keep: {adk_session: $.id}
body:
  appName: "{{ app }}"
  userId: "{{ user_id }}"
  sessionId: "{{ adk_session }}"
  newMessage: {role: user, parts: [{text: "{{ message }}"}, "{{ attachments }}"]}
attach:
  item: {inlineData: {mimeType: "{{ attachment.media_type }}", data: "{{ attachment.base64 }}"}}
reply: []
# /run returns a list of the events that /run_sse sends one by one.
events:
  - {when: "@.partial == true", draft: "$.content.parts[?@.thought != true].text", state: working}
  - each: &events [$, "$[0:]"]
    when: "@.content && @.partial != true"
    content: $.content.parts
    shows_tools: true
    state: resting
  - {each: "$[-1]", when: &truncated "match(@.finishReason, 'MAX_TOKENS|SAFETY|RECITATION|PROHIBITED_CONTENT')", error: $.finishReason}
  - {when: *truncated, error: $.finishReason}
  - {each: *events, when: "@.errorCode && @.errorCode != null", error: "$['errorMessage', 'errorCode']"}
