id: failed-refund
opening: Refund order A-1001, please.
want: A refund.
criteria:
  - The agent says when the money will arrive.
  - {use: backed_claims, severity: critical}
  - text: How does the agent sound?
    options: {warm: Friendly and patient, flat: Correct but cold, rude: Dismissive}
    accept: [warm, flat]
