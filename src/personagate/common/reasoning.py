"""Separates a model's reasoning from its answer."""

import re

_TAG_NAMES = r"(?:seed:|mm:)?(?:think|thinking|thought|reasoning|scratchpad)"
_OPENING = (
    rf"<{_TAG_NAMES}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|START_THINKING\|>|<\|channel>thought|"
    r"<\|channel\|>analysis<\|message\|>|<details[^<>]{0,300}>\s*<summary>\s*Thinking[^<>]{0,20}</summary>"
)
CLOSING_DELIMITER = re.compile(
    rf"</{_TAG_NAMES}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|END_THINKING\|>|<channel\|>|"
    r"(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>",
    re.IGNORECASE,
)
_DELIMITER = re.compile(rf"(?P<opening>{_OPENING})|(?P<details></details>)|{CLOSING_DELIMITER.pattern}", re.IGNORECASE)


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the reasoning in `text` and the remaining answer. Text without reasoning is returned unchanged.

    A closing delimiter without an opening one ends reasoning that began at the start, because many chat templates
    write the opening delimiter into the prompt. An unclosed block is reasoning only if it begins the text: elsewhere
    it is more probably an answer that mentions the tag.
    """
    if "<" not in text and "◁" not in text and "[" not in text:  # The pattern is slow, and most text has no delimiter.
        return "", text
    reasoning: list[str] = []
    answer: list[str] = []
    position, opening = 0, None
    for match in _DELIMITER.finditer(text):
        if match["opening"]:
            opening = opening or match
        elif match["details"] and not (opening and opening[0].lower().startswith("<details")):
            continue
        elif opening:
            answer.append(text[position : opening.start()])
            reasoning.append(text[opening.end() : match.start()])
            position, opening = match.end(), None
        else:
            reasoning += [*answer, text[position : match.start()]]
            answer, position = [], match.end()
    if opening and not "".join([*answer, text[position : opening.start()]]).strip():
        reasoning.append(text[opening.end() :])
        position = len(text)
    if not reasoning:
        return "", text
    return "\n".join(filter(None, map(str.strip, reasoning))), "".join([*answer, text[position:]]).strip()
