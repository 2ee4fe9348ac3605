"""What an import leaves on disk while it runs, and after it is killed."""

import stat
from pathlib import Path

import pytest
from importing_helpers import run_import

from personagate.common.redaction import Redactor
from personagate.importing.fields import FieldMapping
from personagate.importing.importer import import_file
from personagate.storage.files import acquire_lock

DESCRIPTORS = Path("/proc/self/fd")


@pytest.mark.skipif(not DESCRIPTORS.is_dir(), reason="needs /proc")
def test_unscrubbed_rows_are_buffered_in_an_unlinked_private_file(tmp_path):
    # 4 MB exceeds SQLite's page cache, so the rows are written to the file.
    rows = "".join(f"{number},{role},{'word ' * 20_000}\n" for number in range(20) for role in ("user", "bot"))
    (path := tmp_path / "chats.csv").write_text(f"chat,role,text\n{rows}")
    file_stats = []

    def inspect_descriptors(_text):
        open_files = [item for item in DESCRIPTORS.iterdir() if item.is_file() and not item.samefile(path)]
        file_stats.extend(item.stat() for item in open_files if item.stat().st_size > 1_000_000)
        return []

    import_file(path, tmp_path, FieldMapping(), redactor=Redactor({}), finders=[inspect_descriptors], dry_run=True)

    assert {file_stat.st_nlink for file_stat in file_stats} == {0}
    assert {stat.S_IMODE(file_stat.st_mode) for file_stat in file_stats} == {0o600}


def test_import_deletes_staged_run_of_killed_import_but_not_of_running_import(project):
    killed, running = (project.path / ".personagate" / f"importing-{name}" for name in ("killed", "running"))
    for directory in (killed, running):
        (directory / "run" / "transcripts").mkdir(parents=True)

    with acquire_lock(running / ".lock", ""):
        assert run_import(project, "chat,role,text\n1,user,Hi\n1,bot,Hello\n", name="a.csv").exit_code == 0

    assert list(killed.parent.glob("importing-*")) == [running]
