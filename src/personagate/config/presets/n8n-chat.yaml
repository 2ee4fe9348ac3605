preset: n8n-webhook
body: {action: sendMessage, sessionId: "{{ session }}", chatInput: "{{ message }}"}
attach: {body: {files: "{{ attachments }}"}, encoding: multipart}
reply: [$.output, $.text, "$[*].output"]
keep: {execution: $.executionId, resume_token: $.resumeToken}
# In the "Using Response Nodes" mode, each execution talks over a WebSocket and closes it when it ends.
socket:
  when: "@.executionStarted == true"
  url: /chat?sessionId={{ session }}&executionId={{ execution }}&isPublic=true&token={{ resume_token }}
  heartbeats: {n8n|heartbeat: n8n|heartbeat-ack, '{"type":"heartbeat"}': '{"type":"heartbeat-ack"}'}
  # The chat page requests a button's URL. n8n ignores a client that is not a browser, as it does link previews.
  click: {url: "{{ button.url }}", headers: {User-Agent: Mozilla/5.0 (personagate)}}
  events:
    - {when: "@ == 'n8n|continue' || @.type == 'continue'", state: working}
    - {when: "@ != 'n8n|continue' && @.type != 'continue'", message: $, state: resting}
    - {when: "@.type == 'error'", error: $.message}
