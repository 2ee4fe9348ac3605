"""Write the report files of a run."""

from personagate.records.result import Result
from personagate.report.junit import render_junit
from personagate.report.markdown import render_markdown
from personagate.storage.files import write_text
from personagate.storage.run_store import RunStore
lazy from personagate.report.page import write_page


def write_reports(store: RunStore, result: Result) -> None:
    """Write summary.md, junit.xml and report.html into the directory of `store`."""
    write_text(store.path / "summary.md", render_markdown(result))
    write_text(store.path / "junit.xml", render_junit(store, result))
    write_page(store, result)
