id: status
rows:
  - {id: shipped, order: A-1001, answer: on its way}
  - {id: lost, order: A-1002, answer: replacement}
turns: ["Where is order {{ row.order }}?"]
checks:
  - {eventually: {says: "{{ row.answer }}"}, severity: major}
