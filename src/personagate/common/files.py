"""Reading of text files that users write."""

from pathlib import Path

from personagate.common.errors import SetupError


def read_text_file(path: Path) -> str:
    """Return the stripped content of `path`. Raise SetupError if it is unreadable or not UTF-8."""
    try:
        return path.read_text("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise SetupError(f"{path}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"{path}: cannot read the file: {error.strerror}.") from None
