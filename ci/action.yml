name: personagate
description: Personas talk to your agent, and a gate decides whether it may ship.

inputs:
  config:
    description: The settings file.
    default: personagate.yaml
  no-models:
    description: Run only the free scripted checks. The rest is listed as skipped.
    default: "false"
  only:
    description: Ids, globs or tags of the scenarios to run, one on each line.
    default: ""
  baseline-branch:
    description: The branch to read the baseline from. When empty, the checkout's own is used.
    default: ${{ github.base_ref }}
  allow-baseline-changes:
    description: A reviewer has approved the tests that this branch weakens. Set it from a label.
    default: "false"
  control-url:
    description: The URL of the deployed version, which is compared with this one side by side.
    default: ""
  shard:
    description: The part of the suite to run, such as 2/4.
    default: ""
  merge:
    description: A directory of downloaded shards to decide from, in place of running the suite.
    default: ""
  name:
    description: Names the artifact and the comment. Each use in a workflow needs its own.
    default: personagate
  comment:
    description: Keep the summary in a comment on the pull request.
    default: "true"
  install:
    description: Set it to false to use the personagate that an earlier step put on the PATH.
    default: "true"

outputs:
  decision:
    description: ship, block or inconclusive; empty if the run could not start.
    value: ${{ steps.gate.outputs.decision }}
  exit-code:
    description: The exit code of that decision.
    value: ${{ steps.gate.outputs.exit-code }}
  pass-rate:
    description: From 0 to 1; empty when nothing could be scored.
    value: ${{ steps.gate.outputs.pass-rate }}
  run:
    description: The run's id.
    value: ${{ steps.gate.outputs.run }}
  path:
    description: The run's directory.
    value: ${{ steps.gate.outputs.path }}
  report:
    description: The path of report.html.
    value: ${{ steps.gate.outputs.report }}

runs:
  using: composite
  steps:
    - id: python
      if: inputs.install == 'true'
      uses: actions/setup-python@v7
      with:
        python-version: "3.15"
        update-environment: false

    - name: Install personagate from this action's own checkout
      if: inputs.install == 'true'
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        venv="$RUNNER_TEMP/personagate-install"
        "$PYTHON" -m venv "$venv"
        "$venv/bin/pip" install --quiet "$GITHUB_ACTION_PATH/.."
        # Only the command goes on the PATH, so later steps keep their own Python.
        mkdir -p "$venv/path"
        ln -sf "$venv/bin/personagate" "$venv/path/"
        echo "$venv/path" >> "$GITHUB_PATH"

    - id: gate
      name: Run the gate
      shell: bash
      env:
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_NO_MODELS: ${{ inputs.no-models }}
        INPUT_ONLY: ${{ inputs.only }}
        INPUT_BRANCH: ${{ inputs.baseline-branch }}
        INPUT_ALLOW_CHANGES: ${{ inputs.allow-baseline-changes }}
        INPUT_CONTROL_URL: ${{ inputs.control-url }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_MERGE: ${{ inputs.merge }}
        PERSONAGATE_OUT: ${{ runner.temp }}/${{ inputs.name }}-report
      run: |
        options=(--config "$INPUT_CONFIG")
        if [ -n "$INPUT_BRANCH" ]; then
          ref="refs/remotes/origin/$INPUT_BRANCH"
          git show-ref --quiet --verify "$ref" ||
            git fetch --quiet --no-tags --depth=1 origin "+refs/heads/$INPUT_BRANCH:$ref"
          options+=(--baseline-ref "origin/$INPUT_BRANCH")
        fi
        if [ "$INPUT_ALLOW_CHANGES" = true ]; then options+=(--allow-baseline-changes); fi
        if [ -n "$INPUT_MERGE" ]; then
          options=(merge "${options[@]}" "$INPUT_MERGE")
        else
          if [ "$INPUT_NO_MODELS" = true ]; then options+=(--no-models); fi
          if [ -n "$INPUT_CONTROL_URL" ]; then options+=(--control-url "$INPUT_CONTROL_URL"); fi
          if [ -n "$INPUT_SHARD" ]; then options+=(--shard "$INPUT_SHARD"); fi
          while read -r name; do
            if [ -n "$name" ]; then options+=(--only "$name"); fi
          done <<< "$INPUT_ONLY"
        fi
        # exec, so that the signal of a cancelled job reaches the script.
        exec sh "$GITHUB_ACTION_PATH/gate.sh" "${options[@]}"

    # A shard keeps its whole run, for merging; otherwise reviewers get just the reports.
    - id: upload
      if: ${{ !cancelled() && steps.gate.outputs.path != '' }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.name }}
        path: ${{ inputs.shard != '' && steps.gate.outputs.path || format('{0}/{1}-report', runner.temp, inputs.name) }}
        include-hidden-files: true
        overwrite: true

    - name: Comment on the pull request
      if: ${{ !cancelled() && inputs.comment == 'true' && inputs.shard == '' && github.event.pull_request.head.repo.full_name == github.repository }}
      shell: bash
      env:
        TOKEN: ${{ github.token }}
        NAME: ${{ inputs.name }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        REPORT_URL: ${{ steps.upload.outputs.artifact-url }}
        PERSONAGATE_OUT: ${{ runner.temp }}/${{ inputs.name }}-report
      run: python3 "$GITHUB_ACTION_PATH/comment.py"
