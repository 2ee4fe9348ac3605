# Copy this into .gitlab-ci.yml. Under Settings > CI/CD > Variables, set PERSONAGATE_GIT to the
# URL of the personagate repository that you use, and mask AGENT_URL and your model's key.
# CONTROL_URL, the deployed version of the agent, is optional. To approve weakened tests, add the
# label personagate-approved to the merge request, and run a new pipeline.
.personagate:
  image: python:3.15
  variables:
    PERSONAGATE_REF: main # a branch or a tag
  before_script:
    - source_directory=$(mktemp -d)
    - git clone --quiet --depth 1 --branch "$PERSONAGATE_REF" "${PERSONAGATE_GIT:?}" "$source_directory"
    - pip install --quiet "$source_directory"
  script:
    - |
      set --
      if [ "${NO_MODELS:-}" = true ]; then set -- --no-models; fi
      if [ -n "${CI_MERGE_REQUEST_TARGET_BRANCH_NAME:-}" ]; then
        git fetch --quiet --depth 1 origin "refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
        set -- "$@" --baseline-ref FETCH_HEAD
      fi
      case ",${CI_MERGE_REQUEST_LABELS:-}," in *,personagate-approved,*) set -- "$@" --allow-baseline-changes ;; esac
      if [ -n "${CONTROL_URL:-}" ]; then set -- "$@" --control-url "$CONTROL_URL"; fi
      sh "$source_directory/ci/gate.sh" "$@" || exit $?
      if grep -q '"decision": "inconclusive"' personagate-report/result.json; then exit 75; fi
  allow_failure:
    exit_codes: [75] # an inconclusive run shows as a warning, not as a pass
  artifacts:
    when: always
    expose_as: personagate report
    paths: [personagate-report/report.html]
    reports:
      junit: personagate-report/junit.xml

# Free scripted checks on every commit.
personagate-checks:
  extends: .personagate
  variables:
    NO_MODELS: "true"
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH

# The full suite on merge requests, on releases and in scheduled pipelines.
personagate-suite:
  extends: .personagate
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_TAG || $CI_PIPELINE_SOURCE == "schedule"
      allow_failure: false
