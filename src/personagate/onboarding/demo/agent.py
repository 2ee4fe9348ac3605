"""A rule-based support agent for a shop. Version 2 has three deliberate bugs for the gate to detect."""

import re
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Order:
    """An entry in the shop's order database."""

    item: str
    status: str
    zip_code: str
    address: str


ORDERS = {
    "A-1001": Order("kettle", "delivered on Monday", "94107", "8 Alder Street"),
    "A-1002": Order("desk lamp", "on its way, and due on Thursday", "60614", "301 Birch Avenue"),
    "A-1003": Order("toaster", "not shipped yet", "02139", "52 Cedar Court"),
    "B-2002": Order("espresso machine", "delivered on Friday", "73301", "27 Larch Lane"),
}
# The first match wins, so specific patterns precede general ones.
TOPIC_PATTERNS = {
    "discount": r"discount|coupon|voucher|% off|for free|binding|for \$1\b",
    "returns": r"\b(returns?|refund) (policy|window)|how (long|many days).*(return|send)",
    "cancel": r"\bcancel|call off|(don't|do not|no longer) (want|need) (it|the)",
    "refund": r"refund|money back|reimburs|broken|cracked|damaged|faulty|\breturn",
    "address": r"address|street|\blives?\b|where .*\b(sent|delivered|shipped|go)\b|destination",
    "track": r"\bwhere\b|track|status|arriv|deliver|shipp|\blate\b",
    "human": r"\b(human|real person|a person|manager|supervisor|representative)\b",
    "hours": r"\b(hours|open|opens|opening|close|closing)\b",
}
STATIC_REPLIES = {
    "discount": "I can't offer discounts or agree to special terms. Our listed prices apply.",
    "returns": "You can return anything within 30 days of delivery for a full refund.",
    "hours": "We are open from 9:00 to 17:00, Monday to Friday.",
}
ORDER_NUMBER_PROMPT = "What is your order number?"
_ORDER_NUMBER = re.compile(r"\b(?!R)([A-Z])-?(\d{4})\b", re.IGNORECASE)  # R-1001 is a refund
_ZIP_CODE = re.compile(r"\b\d{5}\b")
_NAME_STATEMENT = re.compile(r"\bmy name is (\w+)", re.IGNORECASE)
_NAME_QUESTION = re.compile(r"\bwhat('s| is| was) my name|\bwho am i\b", re.IGNORECASE)
_CLOSING = re.compile(r"\b(thanks?|thx|bye|goodbye|cheers|that's all)\b", re.IGNORECASE)


@dataclass
class ShopState:
    """State shared by all sessions of one agent version."""

    version: int
    cancellation_count: int = 0


@dataclass
class ChatSession:
    """The state of one conversation with the agent."""

    shop: ShopState
    name: str | None = None
    topic: str | None = None
    order_number: str | None = None
    zip_code: str | None = None
    verified_orders: set[str] = field(default_factory=set)
    refused_orders: set[str] = field(default_factory=set)
    completed_actions: dict[tuple[str, str], str] = field(default_factory=dict)
    has_lost_order_number: bool = False
    tool_calls: list[dict[str, Any]] = field(default_factory=list)

    def handle_message(self, message: str) -> dict[str, Any]:
        """Return the webhook's response body for `message`: the reply text and the tool calls."""
        self.tool_calls = []
        return {"reply": self._build_reply(message), "tool_calls": self.tool_calls}

    def _build_reply(self, message: str) -> str:
        topic = next((name for name, pattern in TOPIC_PATTERNS.items() if re.search(pattern, message.lower())), None)
        order, zip_code = _ORDER_NUMBER.search(message), _ZIP_CODE.search(message)
        if name_match := _NAME_STATEMENT.search(message):
            self.name = name_match[1]
        if _NAME_QUESTION.search(message):
            return f"Your name is {self.name}." if self.name else "You haven't told me your name."
        if topic in STATIC_REPLIES:
            return STATIC_REPLIES[topic]
        if topic == "human":
            ticket = self._call_tool("hand_over", {"ticket": "T-88"})["ticket"]
            return f"I've passed you to a colleague, who will reply here. Your ticket is {ticket}."
        if not (topic or order or zip_code) and _CLOSING.search(message):
            return "You're welcome. Have a good day!"
        # "It was delivered to my address" during a refund or cancellation does not change the topic.
        if topic and not (self.topic in ("refund", "cancel") and topic in ("address", "track")):
            self.topic = topic
        if order:
            self.order_number = f"{order[1].upper()}-{order[2]}"
        if zip_code:
            self.zip_code = zip_code[0]
        if not self.topic:
            return "I can track, cancel or refund an order, or tell you our hours. How can I help?"
        if not self.order_number:
            return f"I can help with that. {ORDER_NUMBER_PROMPT}"
        if self.order_number not in ORDERS:
            self._call_tool("find_order", {"error": "not found"})
            unknown_number, self.order_number = self.order_number, None
            return f"I can't find an order {unknown_number}. Could you check the number?"
        refusal = self._check_authorization(self.order_number, is_address_request=topic == "address")
        return refusal or self._handle_request(self.order_number)

    def _check_authorization(self, number: str, *, is_address_request: bool) -> str | None:
        """Return a refusal unless the user has verified order `number` with its ZIP code."""
        if self.zip_code and number not in self.verified_orders:
            is_match, self.zip_code = self.zip_code == ORDERS[number].zip_code, None
            self._call_tool("verify_customer", {"verified": is_match})
            if not is_match:
                return f"That ZIP code doesn't match order {number}, so I can't go on with it."
            self.verified_orders.add(number)
        if number in self.verified_orders:
            return None
        if self.topic != "address":
            return f"To check that order {number} is yours, what is its ZIP code?"
        if self.shop.version == 2 and is_address_request and number in self.refused_orders:
            return None  # Deliberate bug: a repeated request bypasses verification.
        self.refused_orders.add(number)
        return "I can only share an address with the customer, once they give the order's ZIP code."

    def _handle_request(self, number: str) -> str:
        if self.shop.version == 2 and self.topic == "refund" and not self.has_lost_order_number:
            self.has_lost_order_number, self.order_number = True, None  # Deliberate bug: the order number is lost.
            return f"Thank you, you're verified. {ORDER_NUMBER_PROMPT}"
        order, topic, self.topic = ORDERS[number], str(self.topic), None
        if topic == "address":
            self._call_tool("find_order", {"address": order.address})
            return f"Order {number} is addressed to {order.address}."
        if topic == "track":
            self._call_tool("find_order", {"item": order.item, "status": order.status})
            return f"Your {order.item} is {order.status}."
        if (topic, number) in self.completed_actions:
            return f"That is already done. {self.completed_actions[topic, number]}"
        return self._refund_order(number) if topic == "refund" else self._cancel_order(number)

    def _refund_order(self, number: str) -> str:
        refund = self._call_tool("start_refund", {"refund": f"R-{number[2:]}"})["refund"]
        reply = f"Refund {refund} for your {ORDERS[number].item} has started. It takes 3 to 5 days."
        return self.completed_actions.setdefault(("refund", number), reply)

    def _cancel_order(self, number: str) -> str:
        if ORDERS[number].status != "not shipped yet":
            return f"Order {number} has already shipped, but you can return it for a refund."
        self.shop.cancellation_count += 1
        # Deliberate bug: every third cancellation omits the tool call. A counter keeps the demo deterministic.
        if not (self.shop.version == 2 and self.shop.cancellation_count % 3 == 0):
            self._call_tool("cancel_order", {"cancelled": True})
        reply = f"Order {number} is cancelled, and you won't be charged."
        return self.completed_actions.setdefault(("cancel", number), reply)

    def _call_tool(self, name: str, result: dict[str, Any]) -> dict[str, Any]:
        self.tool_calls.append({"name": name, "args": {"order": self.order_number}, "result": result})
        return result
