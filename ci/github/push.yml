# Two layers: the free scripted checks on every commit, and the full suite on a release tag.
# Copy this to .github/workflows/, and point YOUR_ORG/personagate at the repository that you use.
name: personagate on push
on:
  push:
    branches: ["**"]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  checks:
    if: github.ref_type == 'branch'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: YOUR_ORG/personagate/ci@main
        with:
          no-models: true
        env:
          AGENT_URL: ${{ secrets.AGENT_URL }}

  # Give the job that publishes the release `needs: release`.
  release:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: gate
        uses: YOUR_ORG/personagate/ci@main
        env:
          AGENT_URL: ${{ secrets.AGENT_URL }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - name: Release only what was tested
        if: steps.gate.outputs.decision != 'ship'
        run: exit 3
