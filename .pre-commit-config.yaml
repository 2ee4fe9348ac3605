# The hooks run the tools in .venv, which `python3 dev.py lint` installs, so they match CI.
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: .venv/bin/ruff check --fix --force-exclude, language: system, types: [python]}
      - {id: ruff-format, name: ruff format, entry: .venv/bin/ruff format --force-exclude, language: system, types: [python]}
      - {id: mypy, name: mypy, entry: .venv/bin/mypy, language: system, files: ^src/, pass_filenames: false}
      - {id: imports, name: import rules, entry: .venv/bin/lint-imports, language: system, files: ^src/, pass_filenames: false}
