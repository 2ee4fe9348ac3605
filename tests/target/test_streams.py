import asyncio
import json
import threading
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Response
from target_helpers import build_sse_response, capture_target_error, get_texts, run_conversation

from personagate.config.fields import compile_json_path
from personagate.target.responses.decoder import ResponseDecoder
from personagate.target.responses.paths import find_values, matches_condition


def decode_events(body, split_offsets=()):
    async def iter_chunks():
        for start, end in pairwise([0, *sorted(split_offsets), len(body)]):
            if body[start:end]:
                yield body[start:end]

    async def collect_events():
        return [event async for event, _ in ResponseDecoder("", lambda: 0).iter_events(iter_chunks())]

    return asyncio.run(collect_events())


@given(
    st.lists(st.text().map(lambda text: {"t": text + "\u2028é"}), min_size=1, max_size=4),
    st.sampled_from(["data: %s\n\n", ": ping\r\nid: 1\r\ndata:%s\r\n\r\n", "%s\n", "%s\r\n\r\n"]),
    st.lists(st.integers(0, 120)),
    st.booleans(),
)
def test_decoding_is_independent_of_chunk_boundaries(events, frame, split_offsets, is_unterminated):
    body = "".join(frame % json.dumps(event, ensure_ascii=False) for event in events)

    assert decode_events((body.rstrip("\r\n") if is_unterminated else body).encode(), split_offsets) == events


@given(st.lists(st.sampled_from([b"data:", b"event:", b"{}", b'{"', b"\n", b"\r", b"\xff", b"a"])))
def test_arbitrary_bytes_decode_identically_when_split(fragments):
    body = b"".join(fragments)

    assert decode_events(body) == decode_events(body, range(len(body)))


@pytest.mark.parametrize("text", ["One\n\nTwo", ":) hello\nthere", "message: sent", "1.50", "[a] b"])
def test_plain_text_is_not_parsed_as_stream(start_server, text):
    assert get_texts(run_conversation(start_server(lambda _: text), reply="$")) == [text]


@given(
    st.lists(
        st.sampled_from(["@.a == 'x'", "@.b == 'y'", "@.a", "!(@.a == 'x' || @.b == 'x')"]), min_size=1, max_size=3
    ),
    st.sampled_from([" || ", " && ", "||"]),
    st.sampled_from(["$.a", "$.a[0]", "$.a.b", "$.b..a", "$"]),
    st.recursive(st.sampled_from("xy"), lambda v: st.lists(v) | st.dictionaries(st.sampled_from("ab"), v)),
)
def test_fast_paths_match_jsonpath_engine(operands, operator, path, data):
    condition = operator.join(operands)

    assert matches_condition(condition, data) == bool(compile_json_path(f"$[?{condition}]").find([data]))
    assert find_values(path, data) == compile_json_path(path).find(data).values()


def test_json_with_bom_whitespace_or_charset_is_parsed(start_server):
    latin = Response('{"reply": "é"}'.encode("latin-1"), headers={"Content-Type": "a/b; charset=latin-1"})
    for response in ('\ufeff{"reply": "é"}\r\n', '\n{\n "reply": "é"\n}\n', latin):
        assert get_texts(run_conversation(start_server(lambda _, response=response: response))) == ["é"]


def test_deltas_are_joined_without_final_repeat(start_server):
    fragments = ["Hi ", "\ud83d", "\ude00", "Hi \ud83d\ude00"]
    server = start_server(lambda _: build_sse_response(*({"reply": fragment} for fragment in fragments[:3]), "[DONE]"))
    repeating = start_server(lambda _: build_sse_response({"reply": "a"}, {"reply": "b"}, {"reply": "ab"}))

    assert get_texts(run_conversation(server)) == ["Hi 😀"]
    assert get_texts(run_conversation(repeating)) == ["ab"]


@pytest.mark.parametrize(
    "suffix", ['data: {"reply": "th', "event: error\ndata: boom\n\n", 'data: {"error": "boom"}\n\n']
)
def test_broken_stream_raises_error_with_partial_reply(start_server, suffix):
    error = capture_target_error(start_server(lambda _: Response(iter(['data: {"reply": "Hi"}\n\n', suffix]))))

    assert error.kind == "error_reply"
    assert error.partial_reply.text == "Hi"


def test_body_shorter_than_content_length_raises_error(start_server):
    short = Response(iter(['data: {"reply": "Hi"}\n\n']), headers={"Content-Length": 99})

    assert capture_target_error(start_server(lambda _: short)).kind == "error_reply"


def test_finished_stream_may_stay_open(start_server, monkeypatch):
    monkeypatch.setattr("personagate.target.adapters.http.STREAM_CLOSE_TIMEOUT", 0.01)
    is_released = threading.Event()

    def generate_stream():
        yield 'data: {"reply": "Hi"}\n\nevent: done\n\n'
        is_released.wait(30)

    rules = [{"when": "@.event == 'done'", "state": "finished"}]

    assert get_texts(
        run_conversation(start_server(lambda _: Response(generate_stream())), events=rules, timeout=10)
    ) == ["Hi"]
    is_released.set()
