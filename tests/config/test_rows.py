import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from personagate.config.rows import load_rows

ROWS = [{"id": "a", "order_no": "007", "note": "x, y"}, {"id": "b", "order_no": "12", "note": "é"}]
PLAIN_CSV = 'id,order_no,note\na,007,"x, y"\nb,12,é\n'


def load_csv(directory, content):
    (directory / "rows.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_rows("rows.csv", directory)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN_CSV,
        "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
        "sep=;\r\nid;order_no;note\r\na;007;x, y\r\nb;12;é",
        "id\torder_no\tnote\na\t007\tx, y\nb\t12\té\n",
        'Orders,,\n\n ID , Order No,Note,\na, 007, "x, y",\n,,,\nb,12,é,\n\n',
        "Orders of May\n" + PLAIN_CSV,
    ],
)
def test_csv_dialects_yield_identical_rows(tmp_path, content):
    assert [{key: row[key] for key in ROWS[0]} for row in load_csv(tmp_path, content)] == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN_CSV + "c,1,x, y\n", "line 4 has 4 cells"),
        (PLAIN_CSV + 'c,1,"x\n', "Check the quotes"),
        ("a,A\n1,2\n", 'two columns are named "a"'),
        (PLAIN_CSV + "Total,19,\n", "line 4 looks like a total"),
        (PLAIN_CSV + ",pieces,\n", "line 4 has no id"),
        ("a,b\n", "no rows"),
        (PLAIN_CSV.encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_ambiguous_csv_is_rejected(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        load_csv(tmp_path, content)


CELLS = st.text(',;\t"\n|ab é').map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_csv_writer_output_round_trips(tmp_path, rows, delimiter):
    csv.writer(output := io.StringIO(), delimiter=delimiter).writerows([("p", "q"), *rows])

    assert load_csv(tmp_path, output.getvalue()) == [{"p": p, "q": q} for p, q in rows]


@given(st.text(',;"\r\n a\0') | st.binary())
def test_arbitrary_file_yields_rows_or_value_error(tmp_path, content):
    try:
        assert load_csv(tmp_path, content)
    except ValueError as error:
        assert str(error).startswith("rows: rows.csv: ")


def test_error_caused_by_cell_names_its_row(project):
    project.write_settings("http://127.0.0.1:9")
    project.write_file("personas/rows.csv", "id,text\nfull,Hi\nblank,\n")
    checks = [{"always": {"says": "x"}, "severity": "major"}]
    project.write_scenarios({"id": "s", "rows": "rows.csv", "turns": "{{ row.text }}", "checks": checks})

    result = project.run_cli("check")

    assert result.exit_code == 2
    assert '"s/blank"' in result.stderr
    assert "s/full" not in result.stderr


def test_rows_expand_scenario_and_are_escaped_in_patterns(project, start_agent):
    server = start_agent(lambda message, session: {"reply": message.replace(".", "x"), "n": 12})
    project.write_settings(server, gate={"repeats": 1, "confirm": 0})
    project.write_file("personas/rows.csv", "id,code,n\nplain,(007,12\ndotted,a.b,12\n")
    checks = [{"always": {"matches": "{{ row.code }}"}}, {"always": {"data": "$.n", "equals": "{{ row.n }}"}}]
    scenario = {"id": "s", "rows": "rows.csv", "turns": "{{ row.code }}", "checks": checks}
    project.write_scenarios(scenario, defaults={"severity": "major"})

    scenarios = project.run_cli("run", "--json").json["scenarios"]

    assert {entry["id"]: entry["outcome"] for entry in scenarios} == {"s/plain": "pass", "s/dotted": "fail"}


def test_invalid_csv_suppresses_placeholder_errors(project):
    project.write_settings("http://127.0.0.1:9")
    project.write_file("personas/rows.csv", "code,n\na,1\nTotal,\n")
    project.write_scenarios({"id": "s", "rows": "rows.csv", "turns": "{{ row.code }}", "goal": "Helped."})

    result = project.run_cli("check")

    assert result.exit_code == 2
    assert "looks like a total" in result.stderr
    assert "row.code" not in result.stderr
