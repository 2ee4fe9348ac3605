"""The command for coding assistants: mcp."""

lazy from importlib.util import find_spec

from personagate.cli.options import Config
from personagate.common.errors import SetupError
lazy from personagate.mcp_server.tools import create_server


def serve_mcp(config: Config = None) -> None:
    """Serve check, run and the failures to a coding assistant.

    Uses the Model Context Protocol on stdin and stdout. The tools cannot accept a baseline or
    contact production.

    \b
    Example:
      claude mcp add personagate -- personagate mcp
    """
    if find_spec("mcp") is None:
        raise SetupError("personagate mcp needs the mcp extra. In a clone, run: pip install '.[mcp]'")
    create_server(config).run("stdio")


COMMANDS = {"mcp": serve_mcp}
