"""Decision models, which answer typed questions and generate no text."""

import json
from typing import Any

from personagate.llm.backends.http import HttpBackend
from personagate.llm.backends.protocol import Choice, ModelResponse, get_token_counts

DECISION_MODEL_PREFIX = "typesafe/"


class DecisionBackend(HttpBackend):
    """Takes requests with `state` and `questions`. The response text is JSON with `model` and `answers`."""

    def build_path(self, base_path: str) -> str:
        return f"{base_path}/systemone"

    def build_body(self, request: dict[str, Any]) -> dict[str, Any]:
        return {"model": self.model_id, "state": request["state"], "questions": request["questions"], **self.options}

    def parse_response(self, data: Any) -> ModelResponse:
        text = json.dumps({"model": data.get("model"), "answers": data["answers"]})
        return ModelResponse([Choice(text)], *get_token_counts(data.get("usage"), "input_tokens", "output_tokens"))
