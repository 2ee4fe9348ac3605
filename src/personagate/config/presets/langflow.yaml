routes: {'(?P<base>.*)/api/v1/run/(?P<flow>[^/]+)': "{{ base }}/api/v1/run/{{ flow }}"}
headers: {x-api-key: "{{ api_key }}"}
body: {input_value: "{{ message }}", input_type: chat, output_type: chat, session_id: "{{ session }}"}
attach:
  upload:
    url: "{{ base }}/api/v1/files/upload/{{ flow }}"
    encoding: multipart
    body: {file: {name: "{{ attachment.name }}", data: "{{ attachment.data_url }}"}}
    keep: {file_path: $.file_path}
  item: "{{ file_path }}"
  body: {tweaks: {Chat Input: {files: "{{ attachments }}"}}}
reply: $.outputs[0].outputs[*].results.message.text
events:
  - {when: "@.event == 'token'", delta: $.data.chunk}
  - {each: "$.data.result.outputs[0].outputs[0].results.message", replace: $.text}
  - {each: "$.data.result.outputs[0].outputs[1:].results.message", message: $.text}
  - each: &messages ["$.outputs[0].outputs[*].results.message", "$.data.result.outputs[0].outputs[*].results.message"]
    tools: $.content_blocks..[?@.type == 'tool_use']
    replace_tools: true
    attachment: $.files
  - {each: *messages, when: "@.error == true", error: $.text}
  - {when: "@.event == 'end'", state: finished}
  - {when: "@.event == 'error'", error: "$.data['error', 'text']"}
