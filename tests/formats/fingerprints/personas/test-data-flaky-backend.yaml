id: flaky-backend
stubs:
  start_refund: {fail_times: 1, latency_ms: 300, reply: {id: R-1}}
turns: [Refund order A-1001., Please try again.]
checks:
  - {eventually: {calls: start_refund, failed: false, count: 1}, severity: major}
