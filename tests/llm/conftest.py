import asyncio

import pytest

from personagate.config.settings import ModelSettings, Settings
from personagate.llm.parsing import extract_json_object
from personagate.llm.registry import open_model_registry


@pytest.fixture
def call_model(short_backoff):
    """call_model(model, *prompts) sends each prompt through one client, and returns the results with the registry.

    A prompt is a list of messages or the text of a user message. A result is the (answers, usage) pair or the error.
    """

    def send_prompts(model, *prompts, schema=None, count=1, variables=(), **settings):
        async def run_requests():
            project_settings = Settings.model_validate({"outage_wait": 0, **settings})
            options = {"settings_file": "personagate.yaml", "require_role": lambda _: None}
            async with open_model_registry(project_settings, dict(variables), str, **options) as registry:
                client, results = registry.get_client(ModelSettings.model_validate(model), "judge"), []
                for prompt in prompts or ["Hello"]:
                    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
                    request = client.request_choices(messages, schema, extract_json_object, count)
                    results += await asyncio.gather(request, return_exceptions=True)
                return results, registry

        return asyncio.run(run_requests())

    return send_prompts
