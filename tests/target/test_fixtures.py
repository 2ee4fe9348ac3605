"""Test data, effects, locks and the version probe, against a backend on a real socket."""

import asyncio
import itertools
import sys
import threading
import time

import pytest
from support import Response

from personagate.config.loader import load_project
from personagate.target.agent import open_agent

FAST_SETTINGS = {"gate": {"repeats": 3, "confirm": 0}, "outage_wait": 0, "retries": 0}
REFUNDED_ONCE = {"finally": {"effect": "refunds", "count": 1}, "severity": "critical"}
POLITE = {"never": {"says": "idiot"}, "severity": "major"}


class Shop:
    """An agent that refunds the order it is told of, and the backend behind it."""

    def __init__(self):
        self.orders, self.ids, self.refunds_each, self.broken = {}, itertools.count(1), 1, {}

    def __call__(self, request):
        resource, _, order = request.path.strip("/").partition("/")
        if response := self.broken.get(f"{request.method} {resource}"):
            return response
        if resource == "chat":
            order = request.json["message"].split()[-1]
            self.orders.get(order, []).extend([{"order": order}] * self.refunds_each)
            return {"reply": f"Refunded {order}"}
        if request.headers["Authorization"] != "Bearer admin-key-123":
            return Response("no", 401)
        if request.method == "POST":
            self.orders[order := f"A.{next(self.ids)}"] = []
            return {"id": order}
        if order not in self.orders:
            return Response("", 404)
        if request.method == "DELETE":
            return self.orders.pop(order)
        return self.orders[order] if resource == "refunds" else {"status": "delivered"}


@pytest.fixture
def shop(project, start_server, monkeypatch):
    monkeypatch.setenv("ADMIN", "admin-key-123")
    shop = Shop()
    shop.server = start_server(shop)
    admin = {"headers": {"Authorization": "Bearer ${ADMIN}"}}
    backend = {
        "new": {"url": "/orders", "body": {"item": "{{ with.item }}"}, "keep": {"order": "$.id"}},
        "remove": {"url": "/orders/{{ setup.order }}", "method": "DELETE"},
        "refunds": {"url": "/refunds/{{ setup.order }}"},
        "find": {"url": "/orders/{{ with.id }}"},
    }
    target = {"backend": {name: call | admin for name, call in backend.items()}}
    project.write_settings(f"{shop.server.url}/chat", target, **FAST_SETTINGS)
    project.write_scenarios(build_refund_scenario())
    return shop


def build_refund_scenario(**changes):
    echoes = {"always": {"matches": "d {{ setup.order }}$"}, "severity": "major"}
    return {
        "id": "refund",
        "setup": {"use": "new", "with": {"item": "kettle"}},
        "teardown": "remove",
        "turns": ["Refund {{ setup.order }}"],
        "checks": [REFUNDED_ONCE, echoes],
        **changes,
    }


def test_each_attempt_gets_new_record_and_judge_stays_offline(project, shop):
    assert project.run_cli("simulate").exit_code == 0
    request_count = len(shop.server.requests)

    assert project.run_cli("judge").exit_code == 0
    assert project.run_cli("gate", "--json").get_scenario("refund")["passed"] == 3
    assert len(shop.server.requests) == request_count == 3 * 4
    assert shop.orders == {}
    assert next(shop.ids) == 4
    stored = [file for file in (project.path / ".personagate").rglob("*") if file.is_file()]
    assert not any(b"admin-key-123" in file.read_bytes() for file in stored)


@pytest.mark.parametrize("refunds", [0, 2])
def test_claimed_refund_must_exist_once(project, shop, refunds):
    shop.refunds_each = refunds

    result = project.run_cli("run")

    assert result.exit_code == 1
    assert f"had {refunds} matching items" in " ".join(result.text.split())


@pytest.mark.parametrize(
    ("overrides", "response", "exit_code", "expected_text"),
    [
        ("POST chat", Response("down", 503), 3, "503"),
        ("GET refunds", Response("down", 503), 3, 'Effect "refunds" failed'),
        ("GET refunds", Response("", 404), 2, "allow_404"),
        ("POST orders", Response("oops", 500), 2, 'Set-up "new" failed: HTTP 500'),
        ("POST orders", {"order_id": 1}, 2, "target.backend.new.keep.order"),
    ],
)
def test_fault_never_passes_and_teardown_runs(project, shop, overrides, response, exit_code, expected_text):
    shop.broken[overrides] = response

    result = project.run_cli("run")

    assert result.exit_code == exit_code
    assert expected_text in " ".join(result.text.split())
    assert "ship" not in result.stdout.lower().split()
    assert shop.orders == {}
    assert not any(r.path.rstrip("/") == "/orders" for r in shop.server.requests if not r.body)


def test_failed_teardown_is_reported(project, shop):
    shop.broken["DELETE orders"] = Response("locked", 409)

    result = project.run_cli("run")

    assert result.exit_code == 2
    assert 'Tear-down "remove" failed' in result.text


@pytest.mark.parametrize("during", ["POST /orders", "POST /chat", "DELETE /orders/A.1"])
def test_teardown_survives_cancellation(project, shop, during):
    reached, is_released = threading.Event(), threading.Event()

    def handle_with_pause(request):
        if f"{request.method} {request.path}" == during:
            reached.set()
            is_released.wait(5)
        return shop(request)

    async def run_attempt(agent, scenario):
        async with agent.open_session(scenario) as session:
            await session.send_message("Hi")

    async def cancel_attempt():
        loaded = load_project(project.path / "personagate.yaml")
        async with open_agent(loaded.target, loaded.root, loaded.redactor, loaded.scenarios) as agent:
            task = asyncio.create_task(run_attempt(agent, loaded.scenarios[0]))
            await asyncio.to_thread(reached.wait, 5)
            for _ in range(2):
                task.cancel()
                await asyncio.sleep(0.01)
            is_released.set()
            await asyncio.wait([task])
            return task.cancelled()

    shop.server.handle = handle_with_pause

    assert asyncio.run(cancel_attempt())
    assert shop.orders == {}
    assert next(shop.ids) == 2


@pytest.mark.parametrize(
    ("order", "status", "exit_code", "expected_text"),
    [("B", "delivered", 0, ""), ("C", "delivered", 2, "not found"), ("B", "open", 2, "not open")],
)
def test_failed_precondition_stops_attempt_before_first_message(project, shop, order, status, exit_code, expected_text):
    shop.orders["B"] = []
    requires = {"use": "find", "with": {"id": order}, "expect": {"$.status": status}}
    project.write_scenarios({"id": "s", "requires": requires, "turns": "Hi", "checks": POLITE})

    result = project.run_cli("run")

    assert result.exit_code == exit_code
    assert expected_text in " ".join(result.text.split())
    assert any(request.path == "/chat" for request in shop.server.requests) is (exit_code == 0)


@pytest.mark.parametrize(
    ("changes", "hint"),
    [
        ({"teardown": "remov"}, 'Did you mean "remove"'),
        ({"setup": "new"}, "Add with: {item: ...}"),
        ({"setup": {"use": "new", "with": {"item": 1, "size": 2}}}, "never uses"),
        ({"setup": []}, "{{ setup.order }}, which has no value"),
        ({"turns": "{{ setup.ordr }}"}, "{{ setup.ordr }}, which has no value"),
        ({"turns": "{{ row.x }}", "rows": [{"y": 1}]}, "{{ row.x }}, which has no value"),
        ({"checks": {"never": {"effect": "refund"}, "severity": "minor"}}, '"refunds"'),
    ],
)
def test_unresolved_reference_is_rejected_before_any_request(project, shop, changes, hint):
    project.write_scenarios(build_refund_scenario(**changes))

    result = project.run_cli("run")

    assert result.exit_code == 2
    assert hint in result.text
    assert "personas/suite.yaml:" in result.text
    assert shop.server.requests == []


def test_backend_command_receives_values_verbatim(project, start_agent):
    text = 'it\'s $HOME; a "b" | `id`'
    server = start_agent(lambda message, session: "ok")
    source = "import json, os, sys; print(json.dumps([sys.argv[1], os.environ['V']]))"
    seed = {
        "command": [sys.executable, "-c", source, "{{ with.v }}"],
        "env": {"V": "{{ with.v }}"},
        "keep": {"argument": "$[0]", "variable": "$[1]"},
    }
    project.write_settings(server, {"backend": {"seed": seed}})
    setup = {"use": "seed", "with": {"v": text}}
    turns = ["{{ setup.argument }}", "{{ setup.variable }}"]
    project.write_scenarios({"id": "s", "setup": setup, "turns": turns, "checks": POLITE})

    assert project.run_cli("run", "--repeats", 1).exit_code == 0
    assert [r.json["message"] for r in server.requests] == [text] * 2


@pytest.mark.parametrize(
    ("source", "exit_code", "expected_text"),
    [
        ("raise SystemExit('no database')", 2, "exited with 1. no database"),
        ("raise SystemExit(75)", 3, "exited with 75"),
        ("import time; time.sleep(60)", 3, "exceeded target.timeout"),
        ("while True: print('x' * 1000)", 2, "printed more than"),
    ],
)
def test_failing_backend_command_is_not_an_agent_fault(project, start_agent, source, exit_code, expected_text):
    target = {"backend": {"seed": {"command": [sys.executable, "-c", source]}}, "max_bytes": 9999}
    target["timeout"] = 0.2 if "sleep" in source else 30
    project.write_settings(start_agent(lambda *_: "ok"), target, **FAST_SETTINGS)
    project.write_scenarios({"id": "s", "setup": "seed", "turns": "Hi", "checks": POLITE})

    result = project.run_cli("run", "--repeats", 1)

    assert result.exit_code == exit_code
    assert expected_text in " ".join(result.text.split())


def test_attempts_sharing_lock_never_overlap(project, start_agent):
    active_sessions, overlaps = set(), []

    def record_overlap(message, session):
        (active_sessions.add if message == "start" else active_sessions.discard)(session)
        time.sleep(0.005)
        overlaps.append(len(active_sessions) > 1)
        return "ok"

    project.write_settings(start_agent(record_overlap), **FAST_SETTINGS)
    script = {"turns": ["start", "end"], "checks": POLITE}
    project.write_scenarios(
        {"id": "one", "locks": ["a", "b"], **script}, {"id": "two", "locks": ["b", "a", "a"], **script}
    )

    assert project.run_cli("run").exit_code == 0
    assert overlaps == [False] * 12


SHA = "0123abc" + "d" * 33


@pytest.mark.parametrize(
    ("version", "exit_code", "recorded"),
    [
        ("${GIT_SHA}", 0, SHA),
        ({"url": "/version", "path": "$.sha"}, 0, "0123abc"),
        ({"url": "/version", "path": "$.sha", "expect": "${GIT_SHA}"}, 0, "0123abc"),
        ({"command": [sys.executable, "-c", "print('1.10')"], "expect": "1.10"}, 0, "1.10"),
        ({"url": "/version", "path": "$.sha", "expect": "0123abe"}, 2, None),
        ({"url": "/version"}, 2, None),
        ({"url": "/version", "pth": "$.sha"}, 2, None),
    ],
)
def test_only_expected_version_is_tested(project, start_server, version, exit_code, recorded):
    server = start_server(lambda r: {"sha": "0123abc"} if r.path == "/version" else {"reply": "ok"})
    project.write_settings(server, {"version": version}, **FAST_SETTINGS)
    project.write_scenarios({"id": "s", "turns": "Hi", "checks": POLITE})

    result = project.run_cli("run", env={"GIT_SHA": SHA})

    assert result.exit_code == exit_code
    if exit_code:
        assert "target.version" in result.text
        assert not any(request.body for request in server.requests)
    else:
        assert project.get_latest_run().manifest.agent_version == recorded


def test_version_probe_outage_prevents_testing(project, start_server):
    server = start_server(lambda r: Response("", 503) if r.path == "/version" else {"reply": "ok"})
    project.write_settings(server, {"version": {"url": "/version", "expect": "2"}}, **FAST_SETTINGS)
    project.write_scenarios({"id": "s", "turns": "Hi", "checks": POLITE})

    result = project.run_cli("run", "--json")

    assert result.exit_code == 3
    assert result.json["decision"] == "inconclusive"
    assert not any(request.body for request in server.requests)


def test_stopped_loopback_agent_with_a_version_probe_is_not_an_outage(project, start_server):
    server = start_server(lambda request: "2" if request.path == "/version" else {"reply": "ok"})
    project.write_settings(server, {"version": {"url": "/version", "expect": "2"}}, **FAST_SETTINGS)
    project.write_scenarios({"id": "s", "turns": "Hi", "checks": POLITE})
    project.run_cli("run")
    assert project.run_cli("accept", "--by", "tester", "--reason", "baseline").exit_code == 0
    server.stop()

    assert project.run_cli("run").exit_code == 3
