"""The inline script and style sheet of a single-file page, and the Content Security Policy that allows them."""

import hashlib
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ASSET_DIRECTORY = Path(__file__).parent / "assets"
# The transcript component and its dependencies, which the review page also includes.
SHARED_ASSETS = tuple(ASSET_DIRECTORY / name for name in ("base.css", "transcript.css", "dom.js", "transcript.js"))


class Bundle(NamedTuple):
    script: str
    style: str

    def build_policy(self, *directives: str) -> str:
        """Return a policy that allows only this script and style sheet, plus the extra `directives`."""
        sources = [f"style-src {_hash_source(self.style)}", f"script-src {_hash_source(self.script)}"]
        restrictions = ["base-uri 'none'", "form-action 'none'", "require-trusted-types-for 'script'"]
        return "; ".join(["default-src 'none'", *sources, *restrictions, *directives])


def load_bundle(paths: Sequence[Path]) -> Bundle:
    """Concatenate the .js files and the .css files among `paths`, in order."""
    sources = (
        "\n".join(path.read_text("utf-8") for path in paths if path.suffix == suffix) for suffix in (".js", ".css")
    )
    return Bundle(*sources)


def _hash_source(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
