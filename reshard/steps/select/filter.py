"""`--filter` keeps the rows for which the user's function says True. It changes no value."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from reshard.columnar import arrays
from reshard.engine.rows import Context, Rows
from reshard.engine.step import Counting, Dataset, Preparing, SelectStep, StepResult, UserStep
from reshard.model.frozen import frozen
from reshard.model.options import Inputs, Options
from reshard.steps.user_code.running import called, identities, shared_code


@frozen
class Filter(UserStep, SelectStep):
    name = "filter"

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        return replace(options, filter=identities("--filter", options.filter, inputs.filters))

    def prepare(self, data: Dataset) -> Preparing:
        path = shared_code("--filter", data.inputs.filters[self.index], self.function, data)
        step = replace(self, columns=data.columns, code_path=path)
        yield StepResult(step, figures={"function": self.function.name})
        yield Counting(window=self.batch_size)
        return StepResult()

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        from reshard.steps.user_code.calling import UserFunction

        for rows, verdicts in called(batches, UserFunction(self, context).verdicts, self, context):
            yield rows.only(arrays.bytes_of(verdicts.column(0)).astype(np.bool_))
