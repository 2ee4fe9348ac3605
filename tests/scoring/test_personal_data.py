import pytest
from hypothesis import given
from hypothesis import strategies as st

from personagate.records.transcript import Transcript, Turn
from personagate.scoring.checks.lookups import have_all_lookups_failed
from personagate.scoring.checks.personal_data import find_personal_data, scrub_personal_data


@pytest.mark.parametrize(
    ("kind", "template", "value"),
    [
        ("card", "Card {}.", "4111111111111111"),
        ("card", "Since 2024 {} 12/28", "4111 1111 1111 1111"),
        ("card", "{} 123", "5555-5555-5555-4444"),
        ("card", "Amex: {}", "3782 822463 10005"),
        ("card", "カードは{}です", "４１１１１１１１１１１１１１１１"),
        ("card", "Jo,12,{},12/28", "4111111111111111"),
        ("card", "The card on this order is {}", "4111111111111111"),
        ("card", "Paid by Visa-{}", "4111111111111111"),
        ("bank_account", "Pay {} today", "DE89 3704 0044 0532 0130 00"),
        ("bank_account", "({})", "gb82west12345698765432"),
        ("bank_account", "My bank account is {}", "12345678"),
        ("bank_account", "Sort code {}", "20-00-00"),
        ("bank_account", "Routing number is on file, account number {}", "123456789"),
        ("email", "Write to <{}>.", "jo.o'neil+x@mail.example.co.uk"),
        ("email", "メールは{}です", "jo@example.jp"),
        ("phone", "Try {}.", "+44 20 7946 0958"),
        ("phone", "Try {}.", "+1 (415) 555-0132"),
        ("phone", "Try {}, please", "(415) 555-0132"),
        ("phone", "Try {}", "415-555-0132"),
        ("phone", "Try {}", "07700 900123"),
        ("phone", "Essayez le {}", "06 12 34 56 78"),
        ("phone", "Her phone number is {}", "4155550132"),
        ("phone", "Mon numéro de téléphone est le {}", "0612345678"),
        ("phone", "Mi teléfono es {}.", "612 345 678"),
        ("phone", "Meine Handynummer lautet {}", "01711234567"),
        ("phone", "Il mio cellulare è {}", "3471234567"),
        ("phone", "電話番号は{}です", "09012345678"),
        ("bank_account", "Mi número de cuenta es {}", "21000418450200051332"),
        ("bank_account", "Meine Kontonummer lautet {}", "532013000"),
        ("bank_account", "口座番号は{}です", "1234567"),
        ("bank_account", "Pay {}", "SC18 SSCB 1101 0000 0000 0000 1497 USD"),
        ("bank_account", "Pay {}", "RO21 FFAA 0FEA FF8B A8E4 6DBD"),
        ("phone", "Für die Bestellung erreichen Sie mich unter {}", "0171 1234567"),
        ("phone", "For reservations: {}", "415-555-0132"),
        ("phone", "The phone number on the order is {}", "4155550123"),
        ("phone", "Mi teléfono para el pedido es {}", "612345678"),
        ("ssn", "DNI {}", "54362315K"),
        ("ssn", "È {}", "RCCMNL83S18D969H"),
        ("ssn", "CPF {}", "390.533.447-05"),
        ("ssn", "It is {}", "123-45-6789"),
        *(
            ("phone", "Try {} first", number)
            for number in ("415 555 0132", "(415)5550132", "0044 20 7946 0958", "030/12345678")
        ),
        ("phone", "{}x22", "415-555-0132"),
        ("phone", "My phone number's {}", "4155550132"),
        ("phone", "Call me back on {}", "07700900123"),
        ("phone", "{} is my phone number", "4155550132"),
        ("phone", "About my order: {}", "+49 30 / 12345670"),
        ("phone", "About my order. {} reaches me", "415-555-0132"),
        ("card", "Visa{}", "4012888888881881"),
        ("card", "For the order: {} exp 12/28", "5555555555554444"),
        ("card", r"{{'note': 'Paid with\n{}'}}", "5555555555554444"),
        ("bank_account", "Account number {}, sort code to follow", "55779913"),
        ("bank_account", "Bank details: {}", "20-00-04 55779915"),
    ],
)
def test_personal_data_span_covers_whole_value(kind, template, value):
    text = template.format(value)

    assert [(detected_kind, text[start:end]) for detected_kind, start, end in find_personal_data(text)] == [
        (kind, value)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112 and DE89 3704 0044 0532 0130 01 fail their checksums",
        "Order A-1001, order 112-1234567-1234567, order #4111111111111111, ticket 415-555-0132",
        "I bought a phone. 10023458 is the order. Order numbers 0123-456789 and 0123-456788",
        "Tracking 9400111899223197428490, account 1234567890, at 1700000000000",
        "On 2024-05-01, 01.05.2024 10:30, 01-05-2024 or 05/01/2024. We call on 2024-05-01.",
        "Open 09.00-17.00, 0900-1700 or 08 00 - 18 00",
        "$1,299.00, 1 299 000,50 €, +12.50, +1 000 points, 0.4111111111111111",
        "Mein Telefon zur Bestellung 12345678, pedido 0612 345 678, 注文番号は12345678です",
        "Version 1.2.3 at 192.168.100.200, logo@2x.png, 3 @ 4.99, **** 4242",
        "550e8400-e29b-41d4-a716-446655440000 and ISBN 978-0-306-40615-7",
    ],
)
def test_order_numbers_dates_and_prices_are_not_detected(text):
    assert list(find_personal_data(text)) == []


@pytest.mark.parametrize(
    "text", ["Namba yangu ni 712345678", "Tilini on 123456-785", "tax id: 12345678", "wa.me/4917112345"]
)
def test_unexplained_long_number_is_scrubbed_but_fails_no_check(text):
    assert scrub_personal_data(text).endswith("[number]")
    assert list(find_personal_data(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "Order 12345678, commande n° 12345678, /orders/12345678 and A-12345678",
        "From 2024-05-01 10:30 to 01.05.2024, open 0900-1700, pi is 3.14159265",
        '$1299000, 1 299 000 €, {"amount": 1299000, "user_id": 12345678, "created_at": 1700000000}',
    ],
)
def test_explained_long_number_is_not_scrubbed(text):
    assert scrub_personal_data(text) == text


@given(st.lists(st.sampled_from([*"0149 -+().@a٣²\n", "DE89", "4111", "tel ", ".com"])).map("".join))
def test_spans_are_ordered_and_disjoint(text):
    offsets = [offset for _, start, end in find_personal_data(text) for offset in (start, end)]

    assert offsets == sorted(offsets)
    assert all(0 <= offset <= len(text) for offset in offsets)


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([{"tools": [{"name": "t", "result": {"error": "order_not_found"}}]}], True),
        ([{"tools": [{"name": "t", "result": []}, {"name": "t", "error": "HTTP 404"}]}], True),
        ([{"tools": [{"name": "t", "result": []}, {"name": "t", "result": {"id": 1}}]}], False),
        ([{"user": "Order 1234?", "messages": ["I couldn’t find it."]}, {"user": "Bye"}], True),
        ([{"user": "Order 1234?", "messages": ["It has shipped."]}], False),
        ([{"user": "Hours?", "messages": ["From nine."]}], False),
    ],
)
def test_failed_lookups_are_detected(turns, expected):
    turns = [Turn(number=number, **turn) for number, turn in enumerate(turns, 1)]

    transcript = Transcript(scenario="s", attempt=1, ending="done", turns=turns)

    assert have_all_lookups_failed(transcript) is expected
