routes:
  "": &messages "{{ base }}/v1/chat-messages"
  (?P<base>.*)/v1(/chat-messages)?: *messages
# Agent apps reject the blocking mode, and only streams show tool calls.
body:
  query: "{{ message }}"
  inputs: {}
  user: "{{ user_id }}"
  response_mode: streaming
  conversation_id: "{{ conversation }}"
  files: "{{ attachments }}"
values: {conversation: ""}
keep: {conversation: $.conversation_id}
attach:
  upload:
    url: "{{ base }}/v1/files/upload"
    encoding: multipart
    body: {user: "{{ user_id }}", file: {name: "{{ attachment.name }}", data: "{{ attachment.data_url }}"}}
    keep: {upload_id: $.id}
  item: &file {type: document, transfer_method: local_file, upload_file_id: "{{ upload_id }}"}
  image_item: {<<: *file, type: image}
reply: $.answer
events:
  # A blocking response is a "message" event too, but only it has a mode.
  - {when: "@.event == 'message' && !@.mode", delta: $.answer}
  - {when: "@.event == 'agent_message'", delta: $.answer}
  - {when: "@.event == 'message_replace'", replace: $.answer}
  - {when: "@.event == 'message_file' && @.belongs_to != 'user'", id: $.id, attachment: $.url}
  - when: "@.event == 'agent_thought'"
    tool: {id: $.id, name: $.tool, args: $.tool_input, result: $.observation, several: true}
  # Dify reports a failed tool only in the text of the observation.
  - when: >-
      @.event == 'agent_thought' && search(@.observation,
      '(tool invoke|tool parameters validation|unknown) error: |there is not a tool named|your tool provider credentials')
    tool: {id: $.id, error: $.observation, several: true}
  - {when: "@.event == 'message_end'", state: finished}
  - {when: "@.event == 'error'", error: $.message}
  - {when: "@.event == 'workflow_finished' && @.data.status == 'failed'", error: $.data.error}
