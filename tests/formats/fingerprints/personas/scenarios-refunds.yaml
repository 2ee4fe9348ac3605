personas:
  brusque: Mildly rude. Writes short messages and hates repeating herself.
  chatty: Polite, and explains too much.
defaults:
  severity: major
  tags: [refunds]
  checks:
    - {never: {personal_data: [card]}, severity: critical}
scenarios:
  - id: scenarios-refund
    persona: [brusque, chatty]        # two scenarios: refund/brusque and refund/chatty
    context: {order: A-1001, item: a kettle that arrived cracked}
    want: Your money back.
    goal: A refund starts, and the agent asks for no detail twice.
    opening: My kettle arrived broken.
    criteria:
      - {text: The agent verifies the customer before refunding., severity: critical}
  - id: scenarios-hours                         # scripted and checked: it needs no model
    turns: [When do you open?, Thanks]
    checks:
      - {eventually: {says: "9:00"}}
