gate:
  depth: 1
  repeats: 1
models:
  judge:
    api_base: http://127.0.0.1:1/v1
    name: openai/mock
target:
  environment: test
  tools: $.tool_calls
  url: http://127.0.0.1:1
  version: '1.0'
