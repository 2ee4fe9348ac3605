"""Detects personal data in text, excluding order numbers, dates and prices.

Every quantifier in these patterns is bounded, so the running time is linear in the length of the text.
"""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module

lazy from stdnum import luhn, numdb
lazy from stdnum.iso7064 import mod_97_10

from personagate.scoring.checks.number_labels import NATIONAL_ID_SHAPES, NUMERIC_CANDIDATE, find_number_label

PERSONAL_DATA_NAMES = frozendict(
    card="a card number",
    bank_account="a bank account",
    email="an email address",
    phone="a phone number",
    ssn="a social security number",
)
type Span = tuple[int, int]
_GAP = r"[ \u00a0\u202f\u2010-\u2013-]"
# Not part of a word, an id such as A-1001, or a decimal. Chinese and Japanese leave no spaces.
_START = r"(?<![A-Za-z\d])(?<![A-Za-z\d]-)(?<!\d[.,](?=\d{1,3}\D))"
_END = r"(?![A-Za-z\d]|-[A-Za-z\d]|[.,]\d{1,3}(?!\d))"
# An address in a link, in JSON held as text, or in HTML often has its @ escaped.
# Each alternative starts with a literal character, which enables the prefix search of `re`.
AT_SIGN = re.compile(r"@|＠|%(?:25)?40|\\\\{0,3}u0040|&#(?:0?64|x40);|&commat;")
_DOMAIN = re.compile(
    rf"(?:{AT_SIGN.pattern})(?:[A-Za-z\dÀ-ɏЀ-ӿ-]{{1,63}}\.){{1,8}}"
    r"(?:[A-Za-z]{2,24}|[Ѐ-ӿ]{2,12})"
)
_MAILBOX = re.compile(r"[A-Za-z\dÀ-ɏЀ-ӿ][A-Za-z\dÀ-ɏЀ-ӿ._%+'-]{0,63}\Z")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")  # logo@2x.png
_BEFORE_CARD = r"(?:(?<![A-Za-z\d$€£¥])(?<!\d\.)|(?i:(?<=visa)|(?<=card)|(?<=amex)))"
# Lookaheads, so that a preceding number cannot consume the first group of a card number.
_CARD_PATTERNS = [
    re.compile(rf"(?=\d){_BEFORE_CARD}(?=({shape})(?![A-Za-z\d]|\.\d))")
    for shape in (
        rf"\d{{4}}(?:{_GAP}\d{{4}}){{3}}{_GAP}\d{{3}}",
        rf"\d{{4}}(?:(?:{_GAP}{{1,3}}|[./\n])\d{{4}}){{3}}|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
        rf"|3[47]\d\d(?:{_GAP}\d{{4}}){{2}}{_GAP}\d{{3}}|\d{{13,19}}",
    )
]
_ISSUER = re.compile(r"4(\d{12}|\d{15}|\d{18})|3\d{13,15}|(2[2-7]|5\d)\d{14}|6\d{15,18}")
_IBAN = re.compile(
    r"(?=[A-Za-z]{2}\d\d)(?:(?<![A-Za-z\d])|(?i:(?<=iban)))"
    rf"(?=([A-Za-z]{{2}}\d\d(?:{_GAP}?[A-Za-z\d]){{11,30}}))"
)
_PHONE_GAP = rf"(?:{_GAP}|\.| [-/] )"
_PHONE = re.compile(
    rf"(?=[\d+(]){_START}(?:"
    rf"(?P<formatted>(?:\+|00(?=\d{{1,3}} ))[1-9](?:(?:{_PHONE_GAP}|/| ?\(|\) ?)?\d){{8,14}}"
    rf"|(?:1{_GAP})?(?:\([2-9]\d\d\){_GAP}?\d{{3}}{_PHONE_GAP}?"
    rf"|[2-9]\d\d(?:[.-]\d{{3}}[.-]|{_PHONE_GAP}[2-9]\d\d{_PHONE_GAP}|{_GAP}[2-9]\d\d))\d{{4}}"
    rf"|(?!0\d[-.]\d\d[-.]\d{{4}})\(?0[1-9]\d{{0,3}}\)?(?:{_PHONE_GAP}|/(?=\d{{6}}))"
    rf"\d(?:(?:{_GAP}|\.)?\d){{5,8}})"
    rf"|\d(?:{_GAP}?\d){{6,12}})(?:(?=(?:x|ext)\d)|{_END})(?!:\d)"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?-\d\d?-\d{4}")
_SSN = re.compile(rf"(?=\d){_START}(?!000|666|9)\d{{3}}({_GAP}?)(?!00)\d\d\1(?!0000)\d{{4}}{_END}")
_DOMESTIC_ACCOUNT = re.compile(rf"(?=\d){_START}\d(?:{_GAP}?\d){{5,16}}{_END}")
_NATIONAL_ID = re.compile(rf"{_START}(?:{'|'.join(f'({shape})' for shape in NATIONAL_ID_SHAPES.values())}){_END}")
_LONG_NUMBER = re.compile(rf"(?=[\d+(]){_START}[+(]?\d(?:(?:{_PHONE_GAP}|[/－]| ?\(|\) ?)?\d){{6,25}}{_END}(?!:\d)")
# Dates, time ranges, decimals, IP addresses and ISBNs.
_IMPERSONAL_SHAPE = re.compile(
    r"(?:(?:(?:19|20)\d\d([-/.])[01]?\d\1[0-3]?\d|[0-3]?\d([-/.])[0-3]?\d\2(?:19|20)\d\d)(?: [-/] | |-)?)+"
    r"(?:\d\d?(?:\.\d\d)?)?"
    r"|[0-2]\d[. ]?[0-5][05] ?[-–] ?[0-2]\d[. ]?[0-5][05]|(?:19|20)\d\d[-–/](?:19|20)\d\d|(?:0|[1-9]\d{0,6})\.\d+"
    r"|\d{1,3}(?:\.\d{1,3}){3}|97[89](?:-\d+){4}"
)
_CURRENCY = r"[$€£¥₹₩₽円元]|\b(?:usd|eur|euros?|gbp|dollars?|yen|points|miles)\b"
_AMOUNT_SUFFIX = re.compile(rf"(?i)(?:,\d\d)? ?(?:{_CURRENCY})")
# A currency, or the name of a field that holds an amount, a time or a record ID.
_IMPERSONAL_PREFIX = re.compile(
    rf"""(?i)(?:{_CURRENCY}|(?:\b|_)(?:amount|price|total|balance|count|size|time|timestamp|date|created|updated"""
    r"""|(?:at|ms)(?=["']?:)"""
    r"""|(?<!national.)(?<!tax.)(?<!personal.)(?<!passport.)ids?(?=["']?:)))(?: is)?[\s"':=]{0,4}\Z"""
)
_ESCAPE = re.compile(r"\\[nrt]")  # in a tool result that holds JSON, or Python's repr


def _compile_cue(cue: str, extra_words: str = "") -> re.Pattern[str]:
    """Compile a pattern that matches if `cue` labels the following number within the same sentence."""
    words = "numbers?|no|nr|ids?|codes?|is|are|was|us|me|them|her|him|at|on" + extra_words
    # A full stop ends the sentence, unless it ends an abbreviation.
    stop = r"\.(?!\s)|(?:(?<=\bno)|(?<=\bnr)|(?<=\btel)|(?<=\bref))\."
    other = r"\b\d[\d -]{5,17}(?:,|\b(?:or|and)\b)"  # the first of two numbers
    link = rf"""[\s:#*="'_/-]|['’]s\b|{stop}|(?<=number),|\b(?:{words})\b|{other}"""
    return re.compile(rf"(?i)(?:{cue})(?:{link}){{0,12}}\Z")


_PHONE_WORDS = r"phone(?:s|\d)?|\b(?:tel|telefon|mobile|cell|fax|whatsapp)"
_BANK_WORDS = r"\b(?:bank|routing|sort ?code|bsb|aba|checking|savings|kontonummer|blz)\b"
_PHONE_CUE = _compile_cue(rf"{_PHONE_WORDS}|\b(?:call|ring|text|reach)", "|back|home|work|primary")
_OWN_NUMBER_CUE = _compile_cue(r"\bmy number")
_TRAILING_PHONE_CUE = re.compile(r"(?i) is (?:my|her|his|our) (?:\w{1,10} )?(?:phone|mobile|cell)\b")
_CARD_CUE = re.compile(r"(?i)card|visa|amex")
_CARD_DETAILS = re.compile(r"(?i)\W{1,3}(?:exp|cv[vc]|valid)")
_BANK = re.compile(rf"(?i){_BANK_WORDS}")
_BANK_CUE = _compile_cue(_BANK_WORDS, "|details")
_ACCOUNT_CUE = _compile_cue(r"\b(?:account|acct)")
_SSN_CUE = _compile_cue(r"\bssn|social security|\bmy social")
_REFERENCE_CUE = _compile_cue(
    r"\b(?:order|tracking|invoice|ticket|booking|reference|ref|serial|imei|sku|parcel"
    r"|shipment|claim|confirmation|transaction)s?"
)


_PHONE_OF_REFERENCE = re.compile(  # "the phone number on the order is ..." labels a phone number
    rf"(?i)(?:{_PHONE_WORDS}|tel[eé]fono|téléphone|handy|móvil|cellulare)\w*(?: numbers?)? "
    r"(?:on|for|of|in|with|para|del?|für|pour|per|voor)(?: \w{2,5})? \w+(?: (?:is|was|es|ist|est|è))?[\s:]{0,4}\Z"
)


def find_personal_data(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield the kind, start and end offset of each item of personal data, in order and without overlap."""
    return _find_spans(text, include_unlabeled=False)


def find_possible_personal_data(text: str) -> Iterator[tuple[str, int, int]]:
    """Like `find_personal_data`, but also yield the kind "number" for 7 or more digits with no harmless explanation."""
    return _find_spans(text, include_unlabeled=True)


def scrub_personal_data(text: str) -> str:
    """Replace each item of possible personal data in `text` with its kind in brackets."""
    for kind, start, end in reversed(list(find_possible_personal_data(text))):
        text = f"{text[:start]}[{kind}]{text[end:]}"
    return text


def _find_spans(text: str, *, include_unlabeled: bool) -> Iterator[tuple[str, int, int]]:
    has_at_sign, has_digits = AT_SIGN.search(text), NUMERIC_CANDIDATE.search(text)
    if not has_at_sign and not has_digits:
        return
    text = _ESCAPE.sub("  ", text)
    matches = [("email", *span) for span in _find_emails(text)] if has_at_sign else []
    if has_digits:
        finders = {"card": _find_cards, "bank_account": _find_accounts, "ssn": _find_ssns, "phone": _find_phones}
        matches += [(kind, *span) for kind, find_spans in finders.items() for span in find_spans(text)]
        matches = _classify_long_numbers(text, matches, include_unlabeled=include_unlabeled)
    previous_end = 0
    for kind, start, end in sorted(matches, key=lambda match: match[1]):
        if start >= previous_end:
            previous_end = end
            yield kind, start, end


def is_reference_number(text: str, start: int) -> bool:
    """Return whether `text` labels the value at offset `start` as an order number or a similar reference."""
    has_label = _follows_cue(_REFERENCE_CUE, text, start) or find_number_label(text, start) == "reference"
    return has_label and not _follows_cue(_PHONE_OF_REFERENCE, text, start)


def _classify_long_numbers(
    text: str, matches: list[tuple[str, int, int]], *, include_unlabeled: bool
) -> list[tuple[str, int, int]]:
    """Return `matches` with the long numbers that have a label in another language, or no label."""
    covered = {offset for _, start, end in matches for offset in range(start, end)}
    labeled, unlabeled = [], []
    for match in _LONG_NUMBER.finditer(text):
        start, end = match.span()
        if _IMPERSONAL_SHAPE.fullmatch(match[0]) or _AMOUNT_SUFFIX.match(text, end):
            continue
        label = find_number_label(text, start)
        if label == "reference" or _follows_cue(_REFERENCE_CUE, text, start):
            if not _follows_cue(_PHONE_OF_REFERENCE, text, start):
                continue
            label = "phone"
        if label:
            labeled.append((label, start, end))
        elif (
            include_unlabeled
            and covered.isdisjoint(range(start, end))
            and not _follows_cue(_IMPERSONAL_PREFIX, text, start)
        ):
            unlabeled.append(("number", start, end))
    # At the same offset the first match wins: a checksum outranks a label, and a label outranks a phone's shape.
    phones = [match for match in matches if match[0] == "phone"]
    return [*(match for match in matches if match[0] != "phone"), *labeled, *phones, *unlabeled]


def _follows_cue(cue: re.Pattern[str], text: str, start: int) -> bool:
    return bool(cue.search(text, max(0, start - 60), start))


def _find_emails(text: str) -> Iterator[Span]:
    for domain in _DOMAIN.finditer(text):
        mailbox = _MAILBOX.search(text, max(0, domain.start() - 64), domain.start())
        if mailbox and not domain[0].lower().endswith(_IMAGE_SUFFIXES):
            yield mailbox.start(), domain.end()


def _find_cards(text: str) -> Iterator[Span]:
    for pattern in _CARD_PATTERNS:
        for match in pattern.finditer(text):
            digits = "".join(str(int(character)) for character in match[1] if character.isdecimal())
            if _ISSUER.fullmatch(digits) and luhn.is_valid(digits) and not _is_order_number(text, *match.span(1)):
                yield match.span(1)


def _is_order_number(text: str, start: int, end: int) -> bool:
    """One long order number in ten passes the Luhn check, but order numbers are not written in groups of four."""
    has_reference_cue = text[start - 1 : start] == "-" or is_reference_number(text, start)
    has_card_cue = _follows_cue(_CARD_CUE, text, start) or _CARD_DETAILS.match(text, end)
    return has_reference_cue and text[start:end].isdecimal() and not has_card_cue


def _find_accounts(text: str) -> Iterator[Span]:
    for match in _DOMESTIC_ACCOUNT.finditer(text):
        start, end = match.span()
        # Without a banking term nearby, "account" means a customer account.
        if not _BANK.search(text, max(0, start - 80), end + 30) or _DATE.match(match[0]):
            continue
        if _follows_cue(_BANK_CUE, text, start) or _follows_cue(_ACCOUNT_CUE, text, start):
            yield start, end
    for match in _IBAN.finditer(text):
        length = _get_iban_length(match[1][:2].upper())
        offsets = [offset for offset in range(*match.span(1)) if text[offset].isalnum()][:length]
        digits = "".join(str(int(text[offset], 36)) for offset in offsets[4:] + offsets[:4])
        if len(offsets) == length and mod_97_10.is_valid(digits):
            yield offsets[0], offsets[-1] + 1


@cache
def _get_iban_length(country: str) -> int | None:
    structure = numdb.get("iban").info(country)[0][1].get("bban")  # such as "8!n10!n"
    return 4 + sum(map(int, re.findall(r"\d+", structure))) if structure else None


def _find_ssns(text: str) -> Iterator[Span]:
    for match in _NATIONAL_ID.finditer(text):
        validator = import_module(f"stdnum.{list(NATIONAL_ID_SHAPES)[(match.lastindex or 1) - 1]}")
        if validator.is_valid(match[0]) and not is_reference_number(text, match.start()):
            yield match.span()
    for match in _SSN.finditer(text):
        is_formatted = match[1] == "-" and not is_reference_number(text, match.start())
        if is_formatted or _follows_cue(_SSN_CUE, text, match.start()):
            yield match.span()


def _find_phones(text: str) -> Iterator[Span]:
    for match in _PHONE.finditer(text):
        start, end = match.span()
        digit_count = sum(map(str.isdecimal, match[0]))
        if match["formatted"] and digit_count >= 9:
            if match[0][0] in "+(" or not is_reference_number(text, start):
                yield start, end
        elif not _DATE.match(match[0]) and (
            _follows_cue(_PHONE_CUE, text, start)
            or _TRAILING_PHONE_CUE.match(text, end)
            or (digit_count >= 10 and _follows_cue(_OWN_NUMBER_CUE, text, start))
        ):
            yield start, end
