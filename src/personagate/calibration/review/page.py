"""Render the review page, which is the same single file whether it is served or exported."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment

from personagate.calibration.review.csv_export import NON_TEXT_CELL
from personagate.report.bundle import SHARED_ASSETS, Bundle, load_bundle

_DIRECTORY = Path(__file__).parent / "assets"
_ASSETS = ("review.css", "stores.js", "form.js", "list.js", "review.js")


def render_review_page(data: dict[str, Any], *, served: bool) -> str:
    """Return the page's HTML with `data` embedded as JSON."""
    template = Environment(autoescape=True).from_string((_DIRECTORY / "review.html").read_text("utf-8"))
    data = data | {"non_text_cell": NON_TEXT_CELL.pattern}
    return template.render(data=data, policy=build_review_policy(served=served), **_get_bundle()._asdict())


def build_review_policy(*, served: bool) -> str:
    """Return the page's Content Security Policy. Only a `served` page may send requests, to its own origin."""
    return _get_bundle().build_policy("img-src data:", *(["connect-src 'self'"] if served else []))


@cache
def _get_bundle() -> Bundle:
    return load_bundle([*SHARED_ASSETS, *(_DIRECTORY / name for name in _ASSETS)])
