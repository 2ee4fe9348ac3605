"""The attribute names under which tracing libraries record model calls and tool calls."""

MODEL_OPERATIONS = ("chat", "generate_content", "text_completion", "LLM")
# The GenAI semantic convention comes first, then the names from ADK, the AI SDK and OpenInference.
TOOL_ATTRIBUTES = frozendict(
    tool=("gen_ai.tool.name", "ai.toolCall.name", "tool.name"),
    args=("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "ai.toolCall.args", "input.value"),
    result=("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "ai.toolCall.result", "output.value"),
)
