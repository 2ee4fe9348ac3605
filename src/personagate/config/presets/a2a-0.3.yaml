preset: a2a
headers: {A2A-Version: "0.3"}
body:
  jsonrpc: "2.0"
  id: 1
  method: message/send
  params:
    message:
      kind: message
      messageId: "{{ request_id }}"
      role: user
      parts: [{kind: text, text: "{{ message }}"}, "{{ attachments }}"]
      contextId: "{{ context }}"
      taskId: "{{ open_task }}"
poll: {body: {jsonrpc: "2.0", id: 1, method: tasks/get, params: {id: "{{ task }}"}}}
attach:
  item:
    kind: file
    file: {name: "{{ attachment.name }}", mimeType: "{{ attachment.media_type }}", bytes: "{{ attachment.base64 }}"}
