# Run the full suite every night: a model or a backend can change without a commit.
# Copy this to .github/workflows/, and point YOUR_ORG/personagate at the repository that you use.
name: personagate nightly
on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: gate
        uses: YOUR_ORG/personagate/ci@main
        env:
          AGENT_URL: ${{ secrets.AGENT_URL }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      # Warnings of a passing nightly job go unread, and a failing one blocks no release.
      - name: Fail on an inconclusive run
        if: steps.gate.outputs.decision != 'ship'
        run: exit 3
