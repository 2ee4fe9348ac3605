# A large suite on several runners at once, then one decision from all of them.
# Copy this to .github/workflows/, and point YOUR_ORG/personagate at the repository that you use.
#
# Make "decide" the required check. It fails when a shard is missing.
name: personagate in shards
on:
  pull_request:
    types: [opened, reopened, synchronize, labeled, unlabeled]

# A reviewer approves weakened tests with this label. A later push withdraws the approval.
# A fork's run cannot remove the label, so there it counts only in the run that adding it starts.
env:
  IS_APPROVED: ${{ github.event.action != 'synchronize' && contains(github.event.pull_request.labels.*.name, 'personagate-approved') && (github.event.pull_request.head.repo.full_name == github.repository || github.event.label.name == 'personagate-approved') }}

permissions:
  contents: read

jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: YOUR_ORG/personagate/ci@main
        with:
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}
          name: shard-${{ matrix.shard }}
          allow-baseline-changes: ${{ env.IS_APPROVED }}
          control-url: ${{ secrets.CONTROL_URL }} # optional: the deployed version
        env:
          AGENT_URL: ${{ secrets.AGENT_URL }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

  decide:
    needs: shard
    if: always() # GitHub counts a required check that was skipped as passed
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: ${{ runner.temp }}/shards
      - uses: YOUR_ORG/personagate/ci@main
        with:
          merge: ${{ runner.temp }}/shards
          allow-baseline-changes: ${{ env.IS_APPROVED }}

  withdraw-approval:
    if: github.event.action == 'synchronize' && contains(github.event.pull_request.labels.*.name, 'personagate-approved')
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      - name: Remove the label
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh api --method DELETE "repos/$GITHUB_REPOSITORY/issues/$NUMBER/labels/personagate-approved"
