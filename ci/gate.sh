#!/bin/sh
# Gate a release in any CI system. The exit code is personagate's.
#
#   gate.sh [OPTIONS OF run]             gate.sh --no-models --baseline-ref origin/main
#   gate.sh merge [OPTIONS] DIRECTORY...  one decision from the shards of a run
#
#   PERSONAGATE_OUT    output directory for the reports (personagate-report)
#   PERSONAGATE_WAIT   seconds to wait before retrying after an outage (30)
set -eu

output_directory=${PERSONAGATE_OUT:-personagate-report}
report_files="report.html junit.xml summary.md result.json"
json_output=$(mktemp)
trap 'rm -f "$json_output"' EXIT

# A CI runner signals only this shell, so the signal is forwarded, and personagate runs its teardown.
# It is forwarded as TERM because a background process starts with INT ignored.
child=
is_cancelled=false
# shellcheck disable=SC2317,SC2329 # called by the traps
forward_signal() {
  is_cancelled=true
  [ -z "$child" ] || kill -TERM "$child" 2>/dev/null || true
}
trap forward_signal TERM HUP
# Ctrl-C in a terminal already reaches every process.
if [ -t 0 ]; then trap is_cancelled=true INT; else trap forward_signal INT; fi

# Sets exit_code. The command runs in the background because a trap waits for a foreground command.
run_interruptibly() {
  if $is_cancelled; then exit 130; fi
  "$@" &
  child=$!
  exit_code=0
  wait "$child" || exit_code=$?
  if $is_cancelled; then
    until wait; do :; done # a trap ends `wait` early
    exit 130
  fi
  child=
}

# GitHub annotations are suppressed here; `report` below emits them once, for the final result.
run_personagate() {
  run_interruptibly env GITHUB_ACTIONS=false personagate "$@" --json >"$json_output"
  run_directory=$(python3 -c 'import json, sys; print(json.load(sys.stdin).get("path", ""))' \
    <"$json_output" 2>/dev/null) || run_directory=
}

# A retry gets a new budget, so an exhausted budget is final. A run stopped by an outage may block
# on one unconfirmed failure, so it is retried whatever its decision.
should_retry() {
  [ -n "$run_directory" ] && [ "$exit_code" != 2 ] && [ "$exit_code" != 130 ] &&
    { grep -q '"decision": "inconclusive"' "$run_directory/result.json" ||
      grep -q '"kind": *"outage"' "$run_directory/run.json"; } &&
    ! grep -q '"kind": *"budget"' "$run_directory/run.json"
}

config=
previous=
for option; do
  case $previous in --config | -c) config=$option ;; esac
  case $option in --config=*) config=${option#*=} ;; esac
  previous=$option
done

mkdir -p "$output_directory"
for file in $report_files; do rm -f "$output_directory/$file"; done

if [ "${1:-}" = merge ]; then
  run_personagate "$@"
else
  run_personagate run "$@"
  if should_retry; then
    echo "Retrying the attempts that ended in an error." >&2
    run_interruptibly sleep "${PERSONAGATE_WAIT:-30}"
    first_run_directory=$run_directory
    first_exit_code=$exit_code
    run_personagate run --rerun-errors "$@"
    # If the retry is refused, for example because no error can be retried, the first decision stands.
    if [ -z "$run_directory" ] && [ "$exit_code" -le 3 ]; then
      run_directory=$first_run_directory
      exit_code=$first_exit_code
    fi
  fi
fi

[ -n "$run_directory" ] || exit $((exit_code == 0 ? 2 : exit_code))
for file in $report_files; do cp "$run_directory/$file" "$output_directory/"; done
personagate report ${config:+--config "$config"} "$run_directory"
exit "$exit_code"
