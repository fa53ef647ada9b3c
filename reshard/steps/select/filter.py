"""`--filter` keeps the rows for which the user's function says True. It changes no value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from reshard.engine.step import Context, Preparation, Rows, Step
from reshard.model.options import Inputs, Options, Resource
from reshard.model.schema import NULL, DataType
from reshard.steps.user_code.running import called, identities, shared_code


@dataclass(frozen=True)
class Filter(Step):
    name = "filter"
    changes_values = False
    is_costly = True
    runs_user_code = True

    index: int  # Which of the job's filters it is.
    function: Resource
    batch_size: int
    format: str
    columns: DataType = NULL
    code_path: str = ""

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        size, form = options.map_batch_size, options.map_format
        return [cls(index, function, size, form) for index, function in enumerate(options.filter)]

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        return replace(options, filter=identities("--filter", options.filter, inputs.filters))

    def reads(self) -> None:
        return None

    def window(self) -> int:
        return self.batch_size

    def prepare(self, work: Preparation) -> None:
        path = shared_code("--filter", work.inputs.filters[self.index], self.function, work)
        work.add(replace(self, columns=work.columns, code_path=path))
        work.note(function=self.function.name)
        work.count()

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        from reshard.steps.user_code.calling import UserFunction

        name = self.function.name
        function = UserFunction(self.code_path, name, self.columns, self.format == "arrow")
        for rows, keep in called(batches, function.verdicts, name, self.batch_size, context):
            yield rows.only(keep)
