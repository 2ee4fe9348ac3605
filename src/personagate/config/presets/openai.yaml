routes:
  "": "{{ base }}/v1/chat/completions"
  (?P<base>.*/v\d\w*(/openai)?): "{{ base }}/chat/completions"
body: {model: "{{ model }}", messages: "{{ history }}"}
attach:
  history_item: {content: [{type: text, text: "{{ text }}"}, "{{ attachments }}"]}
  item: {type: file, file: {filename: "{{ attachment.name }}", file_data: "{{ attachment.data_url }}"}}
  image_item: {type: image_url, image_url: {url: "{{ attachment.data_url }}"}}
reply: []
events:
  - each: $.choices[0].message
    reasoning: &reasoning $['reasoning_content', 'reasoning']
    message: $.audio.transcript
    content: $['content', 'refusal', 'images']
  # Calls made on the server are never shown, so a response without any proves nothing.
  - {each: ["$.choices[0].message.tool_calls[*]", "$.choices[0].message.function_call"], when: "@ != null", tools: $}
  - {each: "$.choices[0].delta", reasoning: *reasoning, delta: "$['content', 'refusal']", content: $.images}
  - {each: "$.choices[0].delta.content[*]", delta: $.text, reasoning: "$.thinking[*].text"}
  - each: $.choices[0].delta.tool_calls[*]
    tool: {id: $.id, index: $.index, name: $.function.name, more_args: $.function.arguments}
  - {each: "$.choices[0].delta.function_call", when: "@ != null", tool: {name: $.name, more_args: $.arguments}}
  - {each: "$.choices[0]", error: $.error}
  - {each: "$.choices[0]", when: "@.finish_reason && @.finish_reason != null", state: resting}
  - each: $.choices[0]
    when: "@.finish_reason == 'length' || @.finish_reason == 'content_filter' || @.finish_reason == 'error'"
    error: $.finish_reason
  - {when: "@ == '[DONE]'", state: finished}
