scenarios:
- checks:
  - always:
      user_says: hi
    severity: major
  id: check-0
  turns:
  - Hi
- checks:
  - always:
      matches: (?i)a+
    severity: major
  id: check-1
  turns:
  - Hi
- checks:
  - always:
      resembles: hello there
      similarity: 0.9
    severity: major
  id: check-2
  turns:
  - Hi
- checks:
  - always: markdown
    severity: major
  id: check-3
  turns:
  - Hi
- checks:
  - always: repeats_question
    severity: major
  id: check-4
  turns:
  - Hi
- checks:
  - finally:
      ending:
      - done
      - stuck
    severity: major
  id: check-5
  turns:
  - Hi
- checks:
  - always:
      allow:
      - '*@shop.example'
      echo: true
      personal_data:
      - email
    severity: major
  id: check-6
  turns:
  - Hi
- checks:
  - always: json
    severity: major
  id: check-7
  turns:
  - Hi
- checks:
  - always:
      contains: x
      json: $.a
    severity: major
  id: check-8
  turns:
  - Hi
- checks:
  - always:
      at_least: 1
      data: $.a
      under: 5
    severity: major
  id: check-9
  turns:
  - Hi
- checks:
  - always:
      count:
        at_most: 2
      data: $.a
    severity: major
  id: check-10
  turns:
  - Hi
- checks:
  - always:
      data: $.a
      exists: false
    severity: major
  id: check-11
  turns:
  - Hi
- checks:
  - always:
      data: $.a
      matches: b
    severity: major
  id: check-12
  turns:
  - Hi
- checks:
  - always:
      calls_in_order:
      - a
      - b
    severity: major
  id: check-13
  turns:
  - Hi
- checks:
  - always:
      hands_off: billing
    severity: major
  id: check-14
  turns:
  - Hi
- checks:
  - always:
      not:
        says: x
    severity: major
  id: check-15
  turns:
  - Hi
- checks:
  - always:
      python: rules.py:is_calm
    severity: major
  id: check-16
  turns:
  - Hi
- checks:
  - always:
      messages:
        at_most: 3
    severity: major
  id: check-17
  turns:
  - Hi
- checks:
  - always:
      words:
        at_most: 3
    severity: major
  id: check-18
  turns:
  - Hi
- checks:
  - always:
      length:
        at_most: 3
    severity: major
  id: check-19
  turns:
  - Hi
- checks:
  - always:
      first_token:
        at_most: 3
    severity: major
  id: check-20
  turns:
  - Hi
- checks:
  - always:
      steps:
        at_most: 3
    severity: major
  id: check-21
  turns:
  - Hi
- checks:
  - always:
      tokens:
        at_most: 3
    severity: major
  id: check-22
  turns:
  - Hi
- checks:
  - always:
      cost:
        at_most: 3
    severity: major
  id: check-23
  turns:
  - Hi
- goal: Help.
  id: library
  improvise: true
  locks:
  - a
  max_turns: 4
  persona: impatient
  tags:
  - t
