"""Reading and appending to the audit log."""

from pathlib import Path

from personagate.records.audit import AuditEntry
from personagate.storage.json_lines import read_json_lines
from personagate.storage.transaction import recover_transaction

AUDIT_FILENAME = "personagate.audit.jsonl"


def read_audit_log(root: Path) -> list[AuditEntry]:
    """Return the entries in project directory `root`, oldest first, whatever order a git merge left."""
    recover_transaction(root)
    return sorted(read_json_lines(AuditEntry, root / AUDIT_FILENAME), key=lambda entry: entry.at)
