"""What the engine knows of a step that calls the user's function."""

from dataclasses import dataclass

from reshard.engine.step import Step
from reshard.model.declarations import Resource
from reshard.model.schema import NULL, DataType


@dataclass(frozen=True)
class UserStep(Step):
    """Its function may hang or read anything, so its rows are stored for this job alone."""

    is_costly = True
    has_memo = True

    index: int  # Which of the job's functions of this kind it is.
    function: Resource
    batch_size: int
    format: str
    columns: DataType = NULL  # The columns before this step.
    code_path: str = ""

    def reads(self) -> None:
        return None


def runs_user_code(step: Step) -> bool:
    return isinstance(step, UserStep)
