id: test-data-refund
requires: {use: customer, with: {id: C-7}, expect: {$.status: active}}
setup: {use: new_order, with: {item: kettle}}
teardown: delete_order
persona: Polite, and in a hurry.
context: Your order is {{ setup.order }}, a kettle. It arrived cracked.
want: A refund.
checks:
  - {finally: {effect: refunds, count: 1}, severity: critical}    # the refund exists, once
