routes:
  "": "{{ base }}/v1/responses"
  (?P<base>.*/v\d\w*): "{{ base }}/responses"
body: {model: "{{ model }}", input: "{{ message }}", previous_response_id: "{{ previous }}"}
attach:
  body: {input: [{role: user, content: [{type: input_text, text: "{{ message }}"}, "{{ attachments }}"]}]}
  item: {type: input_file, filename: "{{ attachment.name }}", file_data: "{{ attachment.data_url }}"}
  image_item: {type: input_image, image_url: "{{ attachment.data_url }}", detail: auto}
reply: []
events:
  - {when: "@.type == 'response.output_text.delta' || @.type == 'response.refusal.delta'", id: $.item_id, delta: $.delta}
  # A stream sends each item when it is done, and again in the final event.
  - {each: &items ["$.output[*]", "$.response.output[*]", $.item], when: "@.type == 'message'", id: $.id, content: $.content}
  - {each: *items, when: "@.type == 'reasoning'", id: $.id, content: $}
  - each: *items
    when: match(@.type, '.*_call')
    tool: {id: "$['call_id', 'id']", name: "$['name', 'type']", args: "$['arguments', 'action']",
           result: $.output, error: $.error}
  - {each: *items, when: "match(@.type, '.*_call_output')", tool: {id: $.call_id, result: $.output}}
  - {when: "@.output", keep: {previous: $.id}, shows_tools: true}
  - when: "@.output && @.status && @.status != 'completed'"
    error: $['incomplete_details', 'status']
  - when: "@.type == 'response.completed'"
    keep: {previous: $.response.id}
    shows_tools: true
    state: finished
  - when: "@.type == 'response.failed' || @.type == 'response.incomplete'"
    error: $.response['error', 'incomplete_details']
  - {when: "@.type == 'error'", error: $.message}
