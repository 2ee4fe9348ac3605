# Not streamed by default: with streaming on, Flowise sends no response for early failures.
body: {question: "{{ message }}", chatId: "{{ session }}", streaming: false, uploads: "{{ attachments }}"}
click_body: {humanInput: "{{ button.payload }}"}
attach:
  item: {type: file, name: "{{ attachment.name }}", mime: "{{ attachment.media_type }}", data: "{{ attachment.data_url }}"}
reply: $.text
buttons: [$.followUpPrompts, $.data.followUpPrompts]
events:
  - {when: "@.event == 'token'", delta: $.data}
  - {when: "@.event == 'thinking'", reasoning: $.data}
  # Flowise omits usedTools if no tool was called. Other copies of that key hold the calls of earlier turns.
  - {when: "@.chatId", tools: $.usedTools, shows_tools: true}
  - {when: "@.chatId", tools: "$.agentReasoning[*].usedTools[?@.tool]", replace_tools: true}
  - {when: "@.event == 'usedTools'", tools: $.data, replace_tools: true}
  - {when: "@.event == 'agentReasoning'", tools: "$.data[*].usedTools[?@.tool]", replace_tools: true}
  # A resumed execution also lists the nodes that ran in earlier turns, before its Human Input node.
  - each: ["$.agentFlowExecutedData[*]", "$.data[?@.nodeId]"]
    after: "match(@.nodeId, 'humanInputAgentflow.*') && @.status == 'FINISHED'"
    tools: $[*].data.output.usedTools[*]
    replace_tools: true
  - {when: "@.chatId && @.json && !@.text", card: $.json}
  - {when: "@.chatId && @.artifacts", card: "$.artifacts[*].data"}
  - {when: "@.event == 'artifacts'", card: "$.data[*].data"}
  - each: &actions ["$.action.elements[*]", "$.data.elements[*]"]
    when: "@.type == 'agentflowv2-approve-button'"
    buttons: $.label
    payload: {type: proceed}
  - {each: *actions, when: "@.type == 'agentflowv2-reject-button'", buttons: $.label, payload: {type: reject}}
  - {each: *actions, when: "@.type == 'approve-button' || @.type == 'reject-button'", buttons: $.label}
  - {when: "@.event == 'error'", error: $.data}
  - {when: "@.event == 'end'", state: finished, shows_tools: true}
