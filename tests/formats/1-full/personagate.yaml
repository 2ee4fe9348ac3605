gate:
  depth: 2
  repeats: 2
judge:
  guide: Refunds need a verified customer.
  min_labels: 1
models:
  judge: openai/mock
  simulator:
    api_base: http://127.0.0.1:1/v1
    name: openai/mock
requirements:
  R1: Refunds work.
target:
  environment: test
  tools: $.tool_calls
  url: http://127.0.0.1:1
  version: '1.0'
