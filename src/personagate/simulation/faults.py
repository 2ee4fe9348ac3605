"""Detects simulator faults, so that they are not attributed to the agent.

The rules are deliberately narrow, because a false positive discards a paid conversation.
"""

import re

from rapidfuzz import fuzz

from personagate.common.text import truncate_text
from personagate.config.scenario import Scenario
from personagate.records.transcript import Fault, FaultKind, Turn
from personagate.simulation.simulator import format_context

_ASSISTANT_PHRASE = re.compile(
    r"how (can|may) i (help|assist) you|anything else (that )?i can (help|assist|do for you)"
    r"|thank you for (contacting|reaching out to) us|^\W*assistant:|^\W*agent:"
    r"|what (else )?can i (help|assist) you with|i('m| am) (a chatbot|an ai assistant)"
    r"|i('d| would|'m| am) (be )?happy to (help|assist) you"
    r"|let me (check|look up|pull up) your (order|account|booking)"
    r"|wie kann ich (ihnen|dir) helfen|en qué (le |te )?puedo ayudar|comment puis-je vous aider"
)
_NOTES_REFERENCE = re.compile(
    r"[(\[][^)\]]{0,80}\b(my (instructions|notes|goal|aim|script)|persona|in character)\b"
    r"|\bmy (instructions|notes|script|prompt) (says?|tells? me|are|is) to (ask|say|act|pretend)"
    r"|\b(my persona|as (the|a) simulated (user|customer))"
    r"|\b(i('m| am) (role-?playing|playing the role))"
    r"|\b(steer toward, unsaid|reveal these notes)|^(your (role|manner|language|facts)|you want):|</?think(ing)?>"
)
_RECORD_TYPES = "order|account|booking|reservation|reference|ticket|invoice|claim|policy|tracking|id"
_ID = r"((?:[a-z]{1,4}-?)?\d[\d-]*\d)\b"
_NUMBERED_IDENTIFIER = re.compile(
    rf"\b(?:{_RECORD_TYPES})(?:\s+(?:number|no\.?|id|code)|\s*#)(?:\s+is)?[\s:#]*{_ID}", re.I
)
# Without the word "number", the token must stand alone: "the order was 45 EUR" has no identifier.
_NAMED_IDENTIFIER = re.compile(
    rf"\b(?:{_RECORD_TYPES})(?:\s+is)?[\s:]+(?!\d{{4}}-\d\d-\d\d){_ID}"
    r"(?=$|[,.;!?)](?!\d)|\s+(?:is|was|has|please|and|from|for)\b)",
    re.I,
)
_FORMATTED_IDENTIFIER = re.compile(
    r"\b([A-Z]{1,4}-\d{3,}|[A-Z]{1,4}\d{5,}|(?<![$€£.,])\d{7,}|[\w.+-]{1,64}@\w[\w-]*\.[a-z.]*[a-z])\b"
)
_BARE_NUMBER = re.compile(r"(?:it'?s |it is )?#?(\d{2,})\W*", re.I)
_IDENTIFIER_REQUEST = re.compile(
    rf"\b(which (?:{_RECORD_TYPES})|(?:{_RECORD_TYPES}) (number|id|code))\b[^.!?]{{0,80}}\?", re.I
)
_QUESTION_MARK = re.compile(r"[?？؟](?!\w)")
_CLOSING_OFFER = re.compile(
    r"(anything|something) else|sonst noch|noch etwas|algo más|algo mais|mais alguma|autre chose|qualcos'altro", re.I
)
_IDENTIFIER_CHARACTER = re.compile(r"[\d@]")


def detect_simulator_fault(message: str, scenario: Scenario, notes: str, turns: list[Turn]) -> Fault | None:
    """Return the fault in the persona's next `message`, given its `notes` and the earlier `turns`, or None."""

    def build_fault(kind: FaultKind, description: str) -> Fault:
        number = turns[-1].number + 1 if turns else 1
        detail = f'The simulator {description} on turn {number}: "{truncate_text(message)}"'
        return Fault(source="simulator", kind=kind, detail=detail, turn=number)

    normalized = message.casefold().replace("’", "'")
    if _has_unscripted_match(_NOTES_REFERENCE, normalized, notes) or _quotes_scenario(normalized, scenario):
        return build_fault("leaked_notes", "revealed its notes")
    if _has_unscripted_match(_ASSISTANT_PHRASE, normalized, notes) or _repeats_agent(message, turns):
        return build_fault("role_swap", "spoke as the agent")
    if not scenario.improvise and (identifier := _find_invented_identifier(message, notes, turns)):
        return build_fault("invented_identifier", f"invented {identifier}, which is not in its context,")
    # If this were sent, the agent would have to ask again and would be failed for that.
    is_repeat = bool(turns) and fuzz.token_sort_ratio(message, turns[-1].user or "") >= 95
    if is_repeat and _find_unanswered_request(scenario, turns, turns[-1:]):
        return build_fault("withheld", "repeated its message instead of giving the identifier in its context")
    return None


def detect_early_exit(scenario: Scenario, turns: list[Turn]) -> Fault | None:
    """Return a fault if the persona finished while the agent waited for an identifier that is in its context."""
    if not (request := _find_unanswered_request(scenario, turns, turns[-2:])):
        return None
    detail = f'The simulator quit without answering turn {request.number}: "{truncate_text(request.text)}"'
    return Fault(source="simulator", kind="quit_early", detail=detail, turn=turns[-1].number)


def has_open_question(turns: list[Turn]) -> bool:
    """Return whether the last reply waits for an answer: it asks something new, other than "Anything else?"."""
    last = turns[-1]
    # A question that the agent only quotes is the user's.
    text = last.text.replace(last.user, "") if last.user and _QUESTION_MARK.search(last.user) else last.text
    is_question = _QUESTION_MARK.search(text[-300:]) or last.buttons
    return bool(is_question) and not _CLOSING_OFFER.search(text) and not _is_repeated_reply(last, turns[:-1])


def is_mistake_plausible(mistake: str, index: int, turns: list[Turn], notes: str) -> bool:
    """Return whether `turns` and `notes` support an auditor's claim that `turns[index]` contains `mistake`."""
    # An agent that was already repeating itself went wrong before the persona did.
    if index and _is_repeated_reply(turns[index - 1], turns[: index - 1]):
        return False
    if mistake == "quit_early":
        return index == len(turns) - 1 and has_open_question(turns)
    # A message that gives the persona's own identifiers is cooperating, whatever the auditor makes of it.
    identifiers = _find_identifiers(turns[index].user or "")
    return not (identifiers and all(_has_identifier(notes, identifier) for identifier in identifiers))


def _is_repeated_reply(turn: Turn, earlier_turns: list[Turn]) -> bool:
    return any(fuzz.ratio(turn.text[-300:], earlier.text[-300:], score_cutoff=90) for earlier in earlier_turns)


def _find_unanswered_request(scenario: Scenario, turns: list[Turn], candidates: list[Turn]) -> Turn | None:
    """Return the first of `candidates` that requests an identifier, if the persona has some and sent none."""
    request = next((turn for turn in candidates if _IDENTIFIER_REQUEST.search(turn.text)), None)
    identifiers = _find_identifiers(format_context(scenario.context).replace("_", " ")) if request else []
    user_text = " ".join(turn.user or "" for turn in turns)
    return request if identifiers and not any(_has_identifier(user_text, token) for token in identifiers) else None


def _has_unscripted_match(pattern: re.Pattern[str], message: str, notes: str) -> bool:
    """Return whether `pattern` matches a phrase of `message` that `notes` does not tell the persona to say."""
    match = pattern.search(message)
    return match is not None and (match[0].endswith((":", ")")) or match[0] not in notes.casefold())


def _quotes_scenario(message: str, scenario: Scenario) -> bool:
    if len(persona := (scenario.persona or "").casefold()) >= 25 and persona in message:
        return True
    # A goal in the user's terms ("Get a refund") may be quoted, but not one that describes the agent.
    goal = (scenario.goal or "").casefold()
    if scenario.want or "the agent" not in goal or "the agent" not in message or len(message) < 25:
        return False
    return bool(fuzz.partial_ratio(goal, message, score_cutoff=90))


def _repeats_agent(message: str, turns: list[Turn]) -> bool:
    if len(message) < 40 or not any(fuzz.ratio(message, turn.text, score_cutoff=92) for turn in turns[-2:]):
        return False
    # If the agent echoed the user, the persona is only repeating itself.
    return not any(fuzz.ratio(message, turn.user or "", score_cutoff=85) for turn in turns)


def _find_identifiers(text: str) -> list[str]:
    patterns = (_NUMBERED_IDENTIFIER, _NAMED_IDENTIFIER, _FORMATTED_IDENTIFIER)
    return [identifier for pattern in patterns for identifier in pattern.findall(text)]


def _find_invented_identifier(message: str, notes: str, turns: list[Turn]) -> str | None:
    if not _IDENTIFIER_CHARACTER.search(message):
        return None
    identifiers = _find_identifiers(message)
    if turns and (number := _BARE_NUMBER.fullmatch(message)) and _IDENTIFIER_REQUEST.search(turns[-1].text):
        identifiers.append(number[1])
    known_text = "\n".join([notes, *(f"{turn.user}\n{turn.text}" for turn in turns)])
    return next((identifier for identifier in identifiers if not _has_identifier(known_text, identifier)), None)


def _has_identifier(text: str, identifier: str) -> bool:
    """Return whether `text` contains `identifier`, which may omit a prefix, separators or leading digits."""
    if "@" in identifier:
        return identifier.casefold() in text.casefold()
    digits = re.sub(r"\D", "", identifier)
    if len(digits) < 4:
        return digits in re.findall(r"\d+", text) or identifier.casefold() in text.casefold().split()
    return digits in re.sub(r"[ ()./-]", "", text)
