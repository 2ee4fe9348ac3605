"""Infers reply settings from the events of a stream or the frames of a WebSocket."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from personagate.common.text import to_text
from personagate.onboarding.memory import GREETING
from personagate.onboarding.request import TargetData
from personagate.target.responses.classification import guess_reply_path, is_progress_notice
from personagate.target.responses.paths import find_first

_END_MARKER = re.compile(r"(\w+[_.-])?(done|end|finish(ed)?|completed?|final|stop)", re.I)
_TYPE_KEYS = ("type", "event", "kind")


def infer_end_rules(last_event: Any) -> list[dict[str, str]]:
    """Return the rule that ends a turn at events like `last_event`, or [] if that is no end marker."""
    conditions = ["@ == '[DONE]'"] if last_event == "[DONE]" else []
    for key, value in last_event.items() if isinstance(last_event, dict) else ():
        if key.isidentifier() and _END_MARKER.fullmatch(to_text(value)):
            conditions.append(f"@.{key} == '{value}'")
        if key == "done" and value is True:
            conditions.append("@.done == true")
    return [{"when": condition, "state": "finished"} for condition in conditions[:1]]


def infer_frame_settings(frames: Sequence[Any]) -> TargetData:
    """Return the `reply` or `events` settings that read `frames`, one turn's answer; {} if they hold no text."""
    end_rules = infer_end_rules(frames[-1]) if frames else []
    content = [frame for frame in frames if not is_progress_notice(frame) and frame != "[DONE]"]
    # An end marker may repeat the whole text, so the frames before it take precedence.
    if end_rules and guess_reply_path(content[:-1], GREETING, is_streamed=True) and content[-1] is frames[-1]:
        content.pop()
    if not (path := guess_reply_path(content, GREETING, is_streamed=True)):
        return {}
    text_frames = [frame for frame in content if isinstance(find_first(path, frame), str)]
    texts = [find_first(path, frame) for frame in text_frames]
    is_fragmented = any(text != text.strip() or " " not in text for text in texts[:-1])
    if not (end_rules or is_fragmented):
        return {"reply": path}
    conditions = Counter(
        f"@.{key} == '{frame[key]}'"
        for frame in text_frames
        for key in _TYPE_KEYS
        if isinstance(frame, dict) and re.fullmatch(r"[\w.-]+", str(frame.get(key) or ""))
    )
    condition = conditions.most_common(1)[0][0] if conditions else "@ != '[DONE]'" if path == "$" else None
    # With an end marker, a single frame may be a short reply from an agent that usually streams.
    is_streamed = is_fragmented or re.search(r"delta|token|chunk", f"{path} {condition}", re.I)
    return {
        "events": [
            ({"when": condition} if condition else {}) | {"delta" if is_streamed else "message": path},
            *end_rules,
        ]
    }
