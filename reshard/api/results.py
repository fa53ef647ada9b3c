"""What the commands return: a report that also prints itself, and shows itself in a notebook.

The modules that draw are slow to import, so each is imported when it is first needed.
"""

from reshard.reports import records
from reshard.reports.keywords import findings_with_keywords


class _Printed(records.Report):
    def __repr__(self) -> str:
        from reshard.reports import terminal

        return terminal.as_text(self, findings_with_keywords(self.findings))

    def _repr_html_(self) -> str:
        from reshard.reports import page

        return page.for_notebook(self, findings_with_keywords(self.findings))


class ScanResult(_Printed, records.ScanReport):
    """A dataset's files, rows and schema."""


class PlanResult(_Printed, records.PlanReport):
    """The shards that `convert` would write."""


class ConvertResult(_Printed, records.ConvertReport):
    """The shards that were written, and a recipe that loads them."""


class VerifyResult(_Printed, records.VerifyReport):
    """Whether an output is intact, and which of its files are not."""


class ShowResult(_Printed, records.ShowReport):
    """What a dataset holds, and its first rows."""


class ExportResult(_Printed, records.ExportReport):
    """The files that were written for another trainer, and the lines for its config."""


class CacheResult(_Printed, records.CacheReport):
    """What a cache holds, by source and step."""
