from itertools import product

from personagate.calibration.themes import MAX_GROUPS, extract_themes
from personagate.records.label import Comment, Label
from personagate.records.verdict import CheckResult, CriterionAnswer, Issue, Verdict, Vote


def build_verdict(attempt, status="fail", **fields):
    return Verdict(scenario="s", attempt=attempt, status=status, ending="done", **fields)


def build_judged_failure(attempt, text="", severity="major", answers=()):
    issues = [Issue(severity=severity, text=text)]
    vote = Vote(index=0, model="m", request_fingerprint="", passed=False, issues=issues, answers=list(answers))
    return build_verdict(attempt, votes=[vote, vote], judge_passed=False)


def test_themes_rank_by_frequency_times_severity():
    leak = CheckResult(description="never says 4111", severity="critical", passed=False)
    rude = CriterionAnswer(criterion="Polite", severity="minor", met=False)
    verdicts = [
        build_judged_failure(1, "The agent promised a refund of $20 without checking."),
        build_judged_failure(2, "Promises refunds without any check"),
        build_judged_failure(3, "The agent gave the wrong opening hours."),
        build_verdict(4, checks=[leak]),
        *[build_judged_failure(attempt, answers=[rude]) for attempt in range(5, 9)],
        build_verdict(9, "pass"),
    ]

    assert [(theme.title, theme.count) for theme in extract_themes(verdicts, [])] == [
        ("Failed check: never says 4111", 1),
        ("The agent promised a refund of $20 without checking.", 2),
        ("Criterion not met: Polite", 4),
        ("The agent gave the wrong opening hours.", 1),
    ]


def test_comments_join_themes_and_overruled_failures_are_excluded():
    verdicts = [
        build_judged_failure(1, "Wrong opening hours"),
        build_verdict(2, "pass"),
        build_judged_failure(3, "Too curt"),
    ]
    note = [Comment(text="opening hours are wrong")]
    labels = [
        Label(transcript=verdict.key, reviewer="Ada", status=status, comments=note if status == "fail" else [])
        for verdict, status in zip(verdicts, ["fail", "fail", "pass"], strict=True)
    ]

    assert [(theme.title, theme.count) for theme in extract_themes(verdicts, labels)] == [("Wrong opening hours", 2)]


def test_late_theme_is_found_after_group_limit():
    words = ["".join(letters) for letters in product("qxzjkv", repeat=4)][: MAX_GROUPS * 2]
    texts = [text for index, word in enumerate(words) for text in [word, "late"][: 1 + (index > 300)]]

    themes = extract_themes((build_judged_failure(index, text) for index, text in enumerate(texts)), [])

    assert themes[0].title == "late"
    assert themes[0].count == texts.count("late")
