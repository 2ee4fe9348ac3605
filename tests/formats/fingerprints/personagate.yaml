canaries:
  detail: canary-detail-1234
  prompt: canary-prompt-1234
  record: canary-record-1234
include:
- library
- pressure
target:
  backend:
    customer:
      headers:
        Authorization: Bearer test
      url: /admin/customers/{{ with.id }}
    delete_order:
      command:
      - python
      - scripts/delete_order.py
      - '{{ setup.order }}'
      env:
        DATABASE_URL: test
    new_order:
      body:
        item: '{{ with.item }}'
      headers:
        Authorization: Bearer test
      keep:
        order: $.id
      url: /admin/orders
    refunds:
      headers:
        Authorization: Bearer test
      url: /admin/refunds?order={{ setup.order }}
  environment: test
  traces: true
  url: http://127.0.0.1:1
