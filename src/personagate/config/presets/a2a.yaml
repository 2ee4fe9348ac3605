routes: {'(?P<base>.*)/\.well-known/agent(-card)?\.json': "{{ base }}/"}
headers: {A2A-Version: "1.0"}
body:
  jsonrpc: "2.0"
  id: 1
  method: SendMessage
  params:
    message:
      messageId: "{{ request_id }}"
      role: ROLE_USER
      parts: [{text: "{{ message }}"}, "{{ attachments }}"]
      contextId: "{{ context }}"
      taskId: "{{ open_task }}"
poll: {body: {jsonrpc: "2.0", id: 1, method: GetTask, params: {id: "{{ task }}"}}}
attach:
  item: {raw: "{{ attachment.base64 }}", filename: "{{ attachment.name }}", mediaType: "{{ attachment.media_type }}"}
reply: []
# Each rule matches `result` and its children: 1.0 wraps a task, while GetTask and 0.3 do not.
events:
  - &direct {each: $.result.message, content: $.parts, keep: {context: $.contextId}, state: finished}
  - {<<: *direct, each: $.result, when: "@.kind == 'message'"}
  - {each: "$.result..artifacts[*]", id: $.artifactId, content: $.parts}
  - each: &parts $..[?@.contextId && (@.status || @.artifact)]
    keep: {context: $.contextId, task: "$['taskId', 'id']"}
  - {each: *parts, when: "@.append == true", id: $.artifact.artifactId, delta: "$.artifact.parts[*].text"}
  - {each: *parts, when: "@.append == true", content: "$.artifact.parts[?!@.text]"}
  - {each: *parts, when: "@.append != true", id: $.artifact.artifactId, content: $.artifact.parts}
  - {each: *parts, when: "match(@.status.state, '.*(SUBMITTED|WORKING)|submitted|working')", state: working}
  # A rejected task is the agent's decision not to do it, which is a reply and not a fault.
  - each: *parts
    when: match(@.status.state, '.*(COMPLETED|REJECTED)|completed|rejected')
    content: $.status.message.parts
    state: finished
  - {each: *parts, when: "match(@.status.state, '.*REJECTED|rejected') && !@.status.message", shown: $.status.state}
  - each: *parts
    when: match(@.status.state, '.*INPUT_REQUIRED|input-required')
    content: $.status.message.parts
    state: finished
    keep_once: {open_task: "$['taskId', 'id']"}
  - each: *parts
    when: match(@.status.state, '.*(FAILED|CANCELED|AUTH_REQUIRED)|failed|canceled|auth-required')
    error: $.status
