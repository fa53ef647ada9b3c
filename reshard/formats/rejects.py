"""Bad rows."""

from dataclasses import dataclass

from reshard import storage
from reshard.errors import Finding
from reshard.model.catalog import SourceFile

SHOWN_REJECTS = 5  # For each file.
ROWS_FROM_ZERO = "A file's first row is row 0."


@dataclass(slots=True)  # A frozen class is three times slower to make, and there may be millions.
class Reject:
    """Rows that are left out as bad. `data` is their original bytes, where there are any."""

    row: int | None  # It is None where `--map` has changed the number of rows.
    reason: str  # It goes into the published log, so it holds no value and no local path.
    line: int | None = None
    data: bytes | None = None
    code: str = "bad-row"
    count: int = 1
    traceback: str | None = None
    detail: str = ""  # Only the terminal shows it, so it may quote the row.

    def finding(self, file: SourceFile) -> Finding:
        path = storage.show(file.path)
        fix = "Fix it, or leave such rows out with --on-error skip."
        place = f"line {self.line:,}" if self.line else "a row that --map made"
        if not self.line and self.row is not None:
            place, fix = f"row {self.row:,}", f"{fix} {ROWS_FROM_ZERO}"
        detail = f" ({self.detail})" if self.detail else ""
        message = f"{path}, {place}: {self.reason}{detail}."
        return Finding(self.code, "error", message, fix, path, self.line, traceback=self.traceback)


def offsets(rejects: list[Reject], first: int) -> list[int]:
    """Return where a reader's bad rows lie among the rows from `first` on."""
    return [reject.row - first for reject in rejects if reject.row is not None]
