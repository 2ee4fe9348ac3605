# After a merge, execute a new run and accept it as the baseline, attributed to the user who merged.
# Copy this to .github/workflows/, and point YOUR_ORG/personagate at the repository that you use.
#
# Only a run that ships is accepted automatically. To accept a known regression, dispatch this manually.
name: personagate accept
on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      reason:
        description: Why this version becomes the baseline, even if it did worse
        required: true
      waive:
        description: A glob of the scenarios that may stay below gate.floor, such as refund* or *
        default: ""

permissions:
  contents: read

concurrency: personagate-accept

jobs:
  accept:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: write # to commit the baseline
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.ref }} # the branch's head, with the baseline of the merge before
      # Wait here until the merged version of your agent is deployed.
      - id: gate
        uses: YOUR_ORG/personagate/ci@main
        continue-on-error: ${{ github.event_name == 'workflow_dispatch' }}
        env:
          AGENT_URL: ${{ secrets.AGENT_URL }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - name: Accept the run
        if: steps.gate.outputs.decision == 'ship' || github.event_name == 'workflow_dispatch'
        env:
          AGENT_URL: ${{ secrets.AGENT_URL }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          WAIVE: ${{ inputs.waive }}
          RUN: ${{ steps.gate.outputs.path }}
          REASON: ${{ inputs.reason || format('Merged as {0}', github.sha) }}
        run: |
          personagate accept "${RUN:?there is no run to accept}" --by "$GITHUB_ACTOR" --reason "$REASON" \
            ${WAIVE:+--waive "$WAIVE"}
          git config user.name "$GITHUB_ACTOR"
          git config user.email "$GITHUB_ACTOR_ID+$GITHUB_ACTOR@users.noreply.github.com"
          git add personagate.baseline.json "personagate.*.jsonl" .gitattributes
          git commit --message "Accept a new baseline" --message "$REASON"
          git pull --rebase
          git push
