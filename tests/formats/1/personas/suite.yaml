requirements:
  R1: Refunds work.
scenarios:
- checks:
  - eventually:
      says: '9:00'
    severity: major
  - always:
      data: $.reply
      exists: true
    severity: minor
  id: hours
  turns:
  - When do you open?
- criteria:
  - The agent confirms it.
  goal: A refund starts.
  id: refund
  requirements:
  - R1
  turns:
  - Refund A-1
