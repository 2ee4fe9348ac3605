"""A mock agent and mock models for the speed benchmark. Usage: mock.py DELAY

It prints its port. GET /counts gives the calls and prompt characters so far. The models say
nothing of substance: they fill whatever schema they are sent, with a passing answer.
"""

import asyncio
import json
import random
import socket
import sys
from collections import Counter

from aiohttp import web

DELAY = float(sys.argv[1])
REPLY = (
    "I have found order 10432, a green raincoat that reached you on 9 April. A refund of 64.00 is "
    "now on its way to the card that you paid with, and should show in five days."
)
TOPICS = """hood button lining stitching driver depot doorstep voucher coupon statement holiday
cousin warranty supervisor collection barcode postcode envelope catalogue wardrobe umbrella
signature timetable membership newsletter complaint measurement stockroom checkout basket"""
REMARK = "The refund was started and a date was given."
counts = Counter()
rng = random.Random(0)


def build_instance(schema, text, definitions):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rsplit("/", 1)[1]]
    if "enum" in schema:
        return schema["enum"][0]
    parts = schema.get("properties", {}).items()
    return {
        "object": {name: build_instance(part, text, definitions) for name, part in parts},
        "array": [],
        "boolean": True,
        "number": 9,
        "integer": 1,
    }.get(schema.get("type"), text)


async def generate_response(role, messages, response_format):
    contents = [message["content"] for message in messages]
    size = sum(len(c) if isinstance(c, str) else sum(len(p["text"]) for p in c) for c in contents)
    size += len(json.dumps(response_format)) if response_format else 0
    counts.update({role: 1, "prompt_chars": size})
    await asyncio.sleep(DELAY)
    # Messages differ, so that no tool ends a conversation as a loop.
    text = f"And the {' '.join(rng.sample(TOPICS.split(), 9))}?"
    text = text if role == "simulator" else REMARK
    if schema := response_format and response_format.get("json_schema", response_format).get("schema"):
        text = json.dumps(build_instance(schema, text, schema.get("$defs")))
    elif role == "judge":
        text = json.dumps({"goal_achieved": True, "score": 9, "issues": [], "reasoning": text})
    return text, size // 4


async def handle_chat(request):
    body = await request.json()
    role = "simulator" if "mini" in body["model"] else "judge"
    text, tokens = await generate_response(role, body["messages"], body.get("response_format"))
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    usage = {"prompt_tokens": tokens, "completion_tokens": 30, "total_tokens": tokens + 30}
    envelope = {"id": "c", "object": "chat.completion", "created": 0, "model": body["model"]}
    return web.json_response(envelope | {"choices": [choice], "usage": usage})


async def handle_responses(request):
    body = await request.json()
    response_format = body.get("text", {}).get("format")
    text, _ = await generate_response("judge" if response_format else "simulator", body["input"], response_format)
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"id": "m", "type": "message", "role": "assistant", "content": content}
    return web.json_response({"id": "r", "object": "response", "output": [message]})


async def handle_messages(request):
    """Anthropic's Messages API."""
    body = await request.json()
    role = "simulator" if "haiku" in body["model"] else "judge"
    response_format = body.get("output_config", {}).get("format") or body.get("output_format")
    text, tokens = await generate_response(role, [{"content": body["system"]}, *body["messages"]], response_format)
    envelope = {"id": "m", "type": "message", "role": "assistant", "model": body["model"]}
    usage = {"input_tokens": tokens, "output_tokens": 30}
    content = [{"type": "text", "text": text}]
    return web.json_response(envelope | {"content": content, "stop_reason": "end_turn", "usage": usage})


async def handle_gemini(request):
    body = await request.json()
    role = "simulator" if "lite" in request.match_info["model"] else "judge"
    messages = [{"content": content["parts"]} for content in [body["systemInstruction"], *body["contents"]]]
    text, tokens = await generate_response(role, messages, {"schema": body["generationConfig"]["responseJsonSchema"]})
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 30}
    return web.json_response({"candidates": [candidate], "usageMetadata": usage})


async def handle_agent(request):
    await request.read()
    counts["agent"] += 1
    await asyncio.sleep(DELAY)
    return web.json_response({"reply": REPLY})


async def get_counts(_):
    return web.json_response(counts)


app = web.Application()
app.router.add_post("/agent", handle_agent)
app.router.add_post("/v1/chat/completions", handle_chat)
app.router.add_post("/v1/responses", handle_responses)
app.router.add_post("/v1/messages", handle_messages)
app.router.add_post("/v1beta/models/{model}", handle_gemini)
app.router.add_get("/counts", get_counts)
listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
print(listener.getsockname()[1], flush=True)
web.run_app(app, sock=listener, backlog=4096, access_log=None, print=None)
