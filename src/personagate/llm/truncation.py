"""Detects a server that silently drops part of the prompt, as Ollama does when its context is too small."""

from collections import deque

lazy from rapidfuzz.distance import Prefix

_MIN_CONTEXT_TOKENS = 1000
_MAX_CHARACTERS_PER_TOKEN = 8  # English prose averages about 4.


class TruncationDetector:
    """Compares the input token counts that one server reports with the prompts that it was sent."""

    def __init__(self) -> None:
        self._recent_prompts: deque[str] = deque(maxlen=64)

    def is_truncated(self, prompt: str, input_tokens: int) -> bool:
        """Return whether `input_tokens` is too small a count for `prompt`."""
        if input_tokens < _MIN_CONTEXT_TOKENS:
            is_truncated = False  # No context is this small: the server counts only what it had not cached.
        elif min(-input_tokens % 1024, -input_tokens % 1000) <= 4 and len(prompt) > 5.5 * input_tokens:
            is_truncated = True  # The count is a context size, which needs less evidence.
        else:
            excess_length = len(prompt) - _MAX_CHARACTERS_PER_TOKEN * input_tokens
            is_truncated = excess_length > 0 and self._get_cached_length(prompt) < excess_length
        if not is_truncated and len(prompt) > _MIN_CONTEXT_TOKENS:
            self._recent_prompts.append(prompt)
        return is_truncated

    def _get_cached_length(self, prompt: str) -> int:
        """Return the length of the longest prefix of `prompt` that the server may have cached and not counted."""
        return max((Prefix.similarity(prompt, other) for other in self._recent_prompts), default=0)
