"""Refusing `--tokenize` without `--chat` where the rows are conversations."""

from dataclasses import dataclass

from reshard.engine.step import Dataset, Step, StepResult
from reshard.errors import UsageError
from reshard.model.columns import Columns
from reshard.model.options import Options
from reshard.steps.columns.chat import forms
from reshard.steps.columns.chat.forms import FORMS


@dataclass(frozen=True)
class AskForChat(Step):
    """Without `--chat`, conversations are tokenized only as a text that the user has chosen."""

    def prepare(self, data: Dataset) -> StepResult:
        options, columns = data.options, data.columns.columns
        text = columns.get(Columns(options).resolve(options.text_column, columns))
        owners = [options, *map(options.of_source, options.sources)]
        is_made = any(own.map or options.text_column in dict(own.add) for own in owners)
        is_chosen = is_made or options.text_column != Options.text_column
        found = forms.forms_among(data.output if text else data.columns)
        if found and not (text and is_chosen and not text.item):
            names = " and ".join(f"`{name}`" for name in FORMS[found[0]][0])
            other = f" To tokenize only `{options.text_column}`, choose it with --columns."
            raise UsageError(
                f"The rows hold conversations in {names}, which need the model's chat template.",
                "Add --chat." + (other if text and not text.item else ""),
                code="needs-chat",
            )
        return StepResult()
