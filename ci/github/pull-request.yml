# Gate every pull request against the baseline of its target branch.
# Copy this to .github/workflows/, and point YOUR_ORG/personagate at the repository that you use.
#
# Keep the trigger as pull_request: with pull_request_target, a fork's code would get your secrets.
# A fork gets none here, so it runs the free checks, and fails if the agent needs a secret.
name: personagate
on:
  pull_request:
    types: [opened, reopened, synchronize, labeled, unlabeled]

# A reviewer approves weakened tests with this label. A later push withdraws the approval.
# A fork's run cannot remove the label, so there it counts only in the run that adding it starts.
env:
  IS_APPROVED: ${{ github.event.action != 'synchronize' && contains(github.event.pull_request.labels.*.name, 'personagate-approved') && (github.event.pull_request.head.repo.full_name == github.repository || github.event.label.name == 'personagate-approved') }}

permissions:
  contents: read

concurrency:
  group: personagate-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # brings the target branch, and its baseline
          persist-credentials: false
      # Start or deploy this version of your agent here.
      - uses: YOUR_ORG/personagate/ci@main
        with:
          no-models: ${{ github.event.pull_request.head.repo.full_name != github.repository }}
          allow-baseline-changes: ${{ env.IS_APPROVED }}
          control-url: ${{ secrets.CONTROL_URL }} # optional: the deployed version
        env:
          AGENT_URL: ${{ secrets.AGENT_URL }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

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
