"""Entry point of `python -m personagate`."""

from personagate.cli import main

main()
