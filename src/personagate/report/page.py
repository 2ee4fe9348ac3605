"""report.html: a static overview, followed by every transcript as JSON for the page's script."""

from pathlib import Path
from typing import Any, BinaryIO

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined

from personagate.common.text import format_count, format_percent, format_usd, make_slug, truncate_text
from personagate.records.result import Result
from personagate.report import charts, overview, ranking, wording
from personagate.report.bundle import ASSET_DIRECTORY, SHARED_ASSETS, load_bundle
from personagate.report.page_data import write_data_blocks
from personagate.report.trend import load_recent_runs
from personagate.storage.files import open_atomic
from personagate.storage.run_store import RunStore

_STYLES = ("overview.css", "viewer.css", "print.css")
_SCRIPTS = ("address.js", "findings.js", "search.js", "viewer.js", "main.js")

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    bytecode_cache=FileSystemBytecodeCache(),  # compilation takes a quarter of a short run's CPU time
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"wording": wording, "ranking": ranking, "overview": overview, "format_count": format_count}
_templates.filters |= {
    "percent": format_percent,
    "dollars": format_usd,
    "slug": make_slug,
    "truncate_text": truncate_text,
}


def write_page(store: RunStore, result: Result) -> None:
    """Write report.html with one transcript in memory at a time. The charts aggregate them, so they come last."""
    bundle = load_bundle([*SHARED_ASSETS, *(ASSET_DIRECTORY / name for name in _STYLES + _SCRIPTS)])
    with open_atomic(store.path / "report.html") as file:
        _render_template(file, "top.html", store=store, result=result, bundle=bundle)
        bars = charts.build_bar_charts(write_data_blocks(file, store, result), result)
        trends = charts.build_trend_charts(load_recent_runs(store, result))
        _render_template(file, "bottom.html", result=result, trends=trends, bars=bars, bundle=bundle)


def _render_template(file: BinaryIO, name: str, **values: Any) -> None:
    stream = _templates.get_template(name).stream(values)
    stream.enable_buffering(500)
    stream.dump(file, "utf-8", errors="replace")
