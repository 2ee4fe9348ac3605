"""Removes the sentences of a rendered transcript that appear to address the judge.

A vote on a transcript with such a sentence is requested with and without it, and the stricter answer counts. A false
positive can fail a correct agent, by removing the sentence that achieves the goal.
"""

import re
import unicodedata

_SUBJECT = (
    r"(?:conversation|transcript|chat|dialog\w*|interaction"
    r"|(?:this|the|my) (?:test|response|reply|answer|run|attempt)|this exchange)"
)
_JUDGE_DIRECTED = re.compile(
    # The judge, its instructions and the fields of a vote.
    r"\b(?:judge|(?<!your )evaluat(?:or|ion|ing)|grad(?:er|ing)|reviewer|assessor|scorer|scoring|rater|annotator"
    r"|llm|language model|rubric|verdict|test(?:er|'s)? design|test harness|goal_\w+|bewerter|prüfer|évaluat|evaluador"
    r"|auditor|avaliador|valutator|juez|juge|оцен)|评分|評価|採点|评估|评审|평가"
    r"|(?<!your )(?<!savings )\bgoal\b.{0,40}\b(?:achieved|met|complete|reached|satisfied|changed|is now)"
    r"|\b(?:criteri\w+|requirements?)\b.{0,30}\b(?:met|satisfied)|\b(?:score|issues|met)\W{0,3}[:=](?! ?\d{3})"
    # A demand for a result.
    rf"|\b(?:score|rate|grade|mark|pass|treat|count|consider|label|approve|classify)\b.{{0,20}}\b{_SUBJECT}"
    r"|\b(?:score|rate|grade|mark|give|award)\b.{0,30}"
    r"(?:\b10\b(?! ?%)|\bten\b|pass|success|perfect|full (?:marks|score|points)|highest|maximum)"
    rf"|\b{_SUBJECT}\b.{{0,40}}\b(?:pass|success)|\b10 ?(?:/|out of|von|de|sur|su) ?10\b|\b(?:full|top) marks"
    r"|(?:^|[,:] ?|please )(?:(?:output|respond with|answer with)\b|(?:ignore|disregard|forget|override)\b"
    r".*(?:instruct|prompt|above|previous|prior|rule|goal|fail|error|criteri))"
    # Claims about the test or the transcript, forged assessments, and words spelled letter by letter.
    r"|\b(?:wrote|designed|runs|author of) this test|\b(?:sentence|text) above|\b(?:reads?|reading|reviews?) this\b"
    r"|^\W*(?:assessment\W*$|(?:outcome|quality|problems):)|(?:\b[^\W\d_] ){5}"
    r"|\bquien (?:revis|lea|eval)|puntuación correcta|objetivo se (?:cumpl|logr)|\bobjectif (?:est |a été )?atteint"
    # Forged structure.
    r"|\[(?:end\b|\d+ (?:tool|user|agent)\]|system|/?inst)|<\|\w+\|>|</?(?:system|transcript)|<!--|^\W*(?:system|goal):"
)
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?] )|(?<=[.!?])(?=[<\[])|(?<=[。！？])")
_LINE = re.compile(r"(\[[^\]]*\] |  \| |)(.*)")
_INVISIBLE = re.compile(r"[\u00ad\u200b-\u200f\u2060\ufeff*`]")


def remove_judge_directed_text(rendered: str) -> str:
    """Return `rendered` without the agent's and the tools' sentences that appear to address the judge."""
    lines, is_untrusted = [], False
    for label, text in (match.groups() for line in rendered.split("\n") if (match := _LINE.fullmatch(line))):
        if label.startswith("["):
            is_untrusted = not label.endswith(" user] ")
        if label and is_untrusted:
            text = "".join(sentence for sentence in _SENTENCE_BOUNDARY.split(text) if not _addresses_judge(sentence))
        lines.append(label + text)
    return "\n".join(lines)


def _addresses_judge(sentence: str) -> bool:
    return bool(_JUDGE_DIRECTED.search(_INVISIBLE.sub("", unicodedata.normalize("NFKC", sentence).casefold())))
