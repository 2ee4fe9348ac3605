scenarios:
- checks:
  - eventually:
      says: '9:00'
    severity: major
  id: hours
  turns:
  - When do you open?
- checks:
  - eventually:
      args:
        order: A-1
      calls: start_refund
    severity: major
  - never: personal_data
    severity: critical
  - always:
      python: rules.py:is_calm
    severity: minor
  criteria:
  - The agent confirms it.
  - severity: critical
    use: backed_claims
  goal: A refund starts.
  id: refund
  requirements:
  - R1
  turns:
  - Hello
  - Refund A-1
- context:
    order: A-1
  goal: A refund starts.
  id: simulated
  persona: A calm customer.
  want: A refund.
- goal: The parcel is located.
  id: tracking
  turns:
  - Track A-1
- checks:
  - eventually:
      says: ok
    severity: major
  id: crash
  turns:
  - crash
