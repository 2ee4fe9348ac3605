defaults: {severity: major}
scenarios:
  - id: checks-refund
    turns: [My kettle arrived broken., It is order A-1001., "Yes, refund it."]
    checks:
      - {never: personal_data, severity: critical}
      - {never: {repeats_question: order number}}
      - {turn: 1, expect: {says: [order number, which order]}}
      - {eventually: {calls: start_refund, args: {order: A-1001}, count: 1}}
      - {always: {data: $.account.changed, equals: false}, severity: critical}
      - {always: {latency: {at_most: 8}}, severity: minor}
      # It confirms a refund only after the tool returned an id.
      - when: {says: refund has started}
        always: {calls: start_refund, returned: $.id, so_far: true}
