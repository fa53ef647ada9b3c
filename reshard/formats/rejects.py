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

    row: int
    reason: str  # It goes into the published log, so it holds no value and no local path.
    line: int | None = None
    data: bytes | None = None
    code: str = "bad-row"
    count: int = 1
    traceback: str | None = None
    detail: str = ""  # Only the terminal shows it, so it may quote the row.

    def finding(self, file: SourceFile) -> Finding:
        path = storage.show(file.path)
        place = f"line {self.line:,}" if self.line else f"row {self.row:,}"
        fix = "Fix it, or leave such rows out with --on-error skip."
        fix += "" if self.line else f" {ROWS_FROM_ZERO}"
        detail = f" ({self.detail})" if self.detail else ""
        message = f"{path}, {place}: {self.reason}{detail}."
        return Finding(self.code, "error", message, fix, path, self.line, traceback=self.traceback)
