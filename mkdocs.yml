site_name: personagate
site_description: A release gate for AI agents.
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
exclude_docs: "*.py"
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/connect-an-agent.md
      - guides/weak-agent.md
      - guides/required-check.md
      - guides/blocked-pull-request.md
      - guides/accept-a-change.md
      - guides/provider-drift.md
      - guides/validate-the-judge.md
      - guides/production-logs.md
      - guides/cut-cost.md
  - Concepts:
      - concepts/overview.md
      - concepts/glossary.md
      - concepts/scenarios.md
      - concepts/judge.md
      - concepts/calibration.md
      - concepts/gate.md
      - concepts/baseline.md
      - concepts/regression-analysis.md
      - concepts/faults.md
      - concepts/secrets.md
      - concepts/speed.md
      - concepts/architecture.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/scenario-files.md
      - reference/checks.md
      - reference/targets.md
      - reference/test-data.md
      - reference/models.md
      - reference/library.md
      - reference/reports.md
      - reference/review.md
      - reference/import.md
      - reference/authoring.md
      - reference/monitoring.md
      - reference/ci.md
      - reference/scale.md
      - reference/python.md
      - reference/api.md
      - reference/mcp.md
      - reference/demo.md
