"""Scrubbing of personal data during import."""

import json
import sys

import pytest

CARD = "4111 1111 1111 1111"
IBAN = "DE89 3704 0044 0532 0130 00"


def import_texts(project, *texts, options=(), **fields):
    """Import one conversation of alternating user and agent `texts`."""
    messages = [
        {"role": ("user", "assistant")[index % 2], "content": text} if isinstance(text, str) else text
        for index, text in enumerate(texts)
    ]
    messages.append({"role": "assistant", "tool_calls": [{"name": "end_chat"}]})
    project.write_file("a.jsonl", json.dumps({"messages": messages, **fields}))
    return project.run_cli("import", "a.jsonl", *options)


def read_texts(project):
    turns = next(project.get_latest_run().iter_transcripts()).turns
    return [text for turn in turns for text in (turn.user, turn.text) if text]


def read_stored_files(project):
    files = [path for path in project.path.glob(".personagate/**/*") if path.is_file()]
    return "".join(f"{path.name} {path.read_text('utf-8')}" for path in files)


def test_equal_values_share_placeholder_and_order_numbers_are_kept(project):
    result = import_texts(
        project,
        f"I am ada@example.com on (415) 555-0123. Order 3348917502, card {CARD}, {IBAN}.",
        f"ADA@example.com, not bob@example.com, +1 415 555 0123, {CARD.replace(' ', '')}, A-1001.",
    )

    assert read_texts(project) == [
        "I am [email_1] on [phone_1]. Order 3348917502, card [card_1], [bank_account_1].",
        "[email_1], not [email_2], [phone_1], [card_1], A-1001.",
    ]
    assert "Names and street addresses were not looked for" in result.stdout


@pytest.mark.parametrize("at_sign", ["%40", "%2540", "\\u0040", "&#64;", "&#x40;", "&commat;"])
def test_escaped_at_sign_maps_to_same_placeholder(project, at_sign):
    import_texts(project, "I am ada@example.com", f"See /reset?to=ada{at_sign}example.com&n=1, logo{at_sign}2x.png")

    assert read_texts(project)[1] == f"See /reset?to=[email_1]&n=1, logo{at_sign}2x.png"


def test_values_without_separators_are_scrubbed(project):
    import_texts(project, f"IBAN{IBAN}, 415-5550138 or 415 5550138. Order 402-3456789, 402-3456789-1234567")

    assert read_texts(project) == [
        "IBAN[bank_account_1], [phone_1] or [phone_1]. Order 402-3456789, 402-3456789-1234567"
    ]


def test_no_stored_file_contains_personal_data(project):
    arguments = '{"ada\\u0040example.com": {"card": 4111111111111111, "phoneNumber": "4155550123"}}'
    call = {"id": "ada@example.com", "function": {"name": "pay", "arguments": arguments}}
    result = import_texts(
        project,
        "Hi",
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": f"Sent to {IBAN} for zoe\u0308@example.com"},
        options=["--scenario-field", "who", "--goal-field", "aim"],
        id="+14155550123",
        who="ada@example.com",
        aim=f"Refund {CARD}",
    )

    assert result.exit_code == 0
    assert "[card_1]" in read_stored_files(project)
    assert not [part for part in ("example", "41111", "5550123", "0532") if part in read_stored_files(project)]


def test_bare_number_is_scrubbed_when_identified_as_phone(project):
    import_texts(
        project,
        "It is about 4155550123",
        "What is your phone number?",
        "4155550123",
        "Thanks. And your order number?",
        "3348917502",
    )

    assert read_texts(project)[::2] == ["It is about [phone_1]", "[phone_1]", "3348917502"]


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("Your phone number?", "Sure, it's 4155550123", "Sure, it's [phone_1]"),
        ("What is the best number to reach you on?", "4155550123", "[phone_1]"),
        ("Your phone number?", "4155550123, order 10023499", "[phone_1], order 10023499"),
        ("Your order number and phone number?", "10023499, 4155550123", "10023499, [phone_1]"),
        ("Quel est votre numéro de téléphone ?", "612345678", "[phone_1]"),
        ("¿Cuál es su número de cuenta?", "Es 55779930", "Es [bank_account_1]"),
        ("Wie lautet Ihre Handynummer?", "1712345678", "[phone_1]"),
        ("Qual è il suo numero di cellulare?", "3471234567", "[phone_1]"),
        ("お電話番号を教えてください。", "番号は09012345678です", "番号は[phone_1]です"),
        ("And the sort code?", "20-00-09", "[bank_account_1]"),
        ("What is your SSN?", "it's 123456790", "it's [ssn_1]"),
        ("Sorry that your phone is broken. Which order was it?", "10023499", "10023499"),
    ],
)
def test_answer_is_scrubbed_using_preceding_question(project, question, answer, expected):
    import_texts(project, "Hi", question, answer)

    assert read_texts(project)[-1] == expected


def test_value_is_scrubbed_using_key_and_parent_key(project):
    data = {
        "phone": {"home": "4155550160"},
        "phone1": "4155550161",
        "phone_numbers": [4155550162],
        "bank": {"account_number": "55779930"},
        "order": {"number": "10023499"},
    }
    import_texts(project, "Hi", {"role": "tool", "content": json.dumps(data)})

    assert [digits for digits in ("41555", "55779", "10023499") if digits in read_stored_files(project)] == ["10023499"]


def test_unlabeled_long_number_is_scrubbed_unless_conversation_calls_it_a_reference(project):
    import_texts(project, "It is 10023499, and mine is 612345678", "Order 10023499 has shipped.")

    assert read_texts(project) == ["It is 10023499, and mine is [number_1]", "Order 10023499 has shipped."]


def test_placeholders_are_stable_across_csv_rows(project):
    rows = ["chat,role,text", "1,user,a@x.org", "2,user,b@x.org", "1,bot,b@x.org", "2,bot,a@x.org"]
    project.write_file("a.csv", "\n".join(rows))

    project.run_cli("import", "a.csv")

    turns = [transcript.turns[0] for transcript in project.get_latest_run().iter_transcripts()]
    assert [turn.user + turn.text for turn in turns] == ["[email_1][email_2]", "[email_2][email_1]"]


def test_no_scrub_keeps_personal_data_and_redacts_secrets(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "sk-very-secret")
    project.write_settings("http://127.0.0.1:9", {"headers": {"Authorization": "${TOKEN}"}})

    import_texts(project, "ada@example.com sk-very-secret", options=["--no-scrub"])

    assert read_texts(project) == ["ada@example.com [secret:TOKEN]"]


def test_scrub_names_without_spacy_is_refused(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)

    result = import_texts(project, "I am Maria Lopez", options=["--scrub-names"])

    assert result.exit_code == 2
    assert ".[names]" in result.stderr
    assert read_stored_files(project) == ""


@pytest.mark.slow
def test_scrub_names_finds_names_and_street_addresses(project):
    pytest.importorskip("en_core_web_md")

    import_texts(
        project,
        "My name is Maria Lopez, at 221b baker street, london NW1 6XE. Order A-1001 from Boston.",
        "Thanks Maria",
        options=["--scrub-names"],
    )

    assert read_texts(project) == [
        "My name is [name_1] [name_2], at [address_1]. Order A-1001 from Boston.",
        "Thanks [name_1]",
    ]
