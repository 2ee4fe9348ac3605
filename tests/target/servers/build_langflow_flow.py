"""Prints a Langflow flow with an agent, memory and one tool. Run it with Langflow's Python."""

import json

from lfx.components.input_output import ChatInput, ChatOutput
from lfx.components.models_and_agents import AgentComponent
from lfx.graph import Graph
from lfx_openai.components.openai.openai_chat_model import OpenAIModelComponent

chat_input = ChatInput()
model = OpenAIModelComponent().set(
    model_name="gpt-4o", api_key="none", openai_api_base="http://127.0.0.1:8901/v1", max_retries=0
)
agent = AgentComponent().set(
    model=model.build_model, input_value=chat_input.message_response, add_current_date_tool=True
)
chat_output = ChatOutput().set(input_value=agent.message_response)
print(json.dumps(Graph(chat_input, chat_output).dump(name="support")))
