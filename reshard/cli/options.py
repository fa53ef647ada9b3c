"""Turning the declared options into flags. The API checks their values."""

from typing import Any

import click

from reshard.model import option_kinds
from reshard.model.declarations import Option
from reshard.model.options import options_of

_OWN_SWITCHES = {
    "--verbose": "List every warning and note. convert also draws the ranks and prints a recipe.",
    "--json": "Print one JSON document on stdout, on failure too.",
    "--debug": "Show the traceback of a failure.",
}
_FIRST_HEADING = "Most used"


class Command(click.Command):
    """A command with the flags that are declared for its name, listed under their headings.

    Its help starts with the options whose keywords are in `most_used`, and `-h` lists only those.
    """

    def __init__(self, name: str, most_used: str = "", **settings: Any) -> None:
        super().__init__(name, add_help_option=False, **settings)
        declared = [option for option in options_of(name) if option.keyword != "progress"]
        self._most_used = most_used.split()
        self._headings = {option.keyword: option.heading for option in declared}
        self._is_brief = False
        self.params += map(_flag, declared)
        self.params += [
            click.Option([flag], is_flag=True, expose_value=False, help=text)
            for flag, text in _OWN_SWITCHES.items()
        ]
        self.params += [
            self._help_flag("-h", "List the most used options.", is_brief=True),
            self._help_flag("--help", "List every option.", is_brief=False),
        ]

    def _help_flag(self, flag: str, text: str, is_brief: bool) -> click.Option:
        def show(ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
            if is_given:
                self._is_brief = is_brief
                click.echo(ctx.get_help())
                ctx.exit()

        return click.Option(
            [flag], is_flag=True, expose_value=False, is_eager=True, callback=show, help=text
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            parameter.name or "": record
            for parameter in self.params
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx))
        }
        first = [*self._most_used, *(["help"] if self._is_brief else [])]
        sections = {_FIRST_HEADING: [records.pop(name) for name in first]}
        if not self._is_brief:
            for name, record in records.items():
                sections.setdefault(self._headings.get(name, "Reporting"), []).append(record)
        for heading, listed in sections.items():
            with formatter.section(heading):
                formatter.write_dl(listed, col_max=24)


def _flag(option: Option) -> click.Option:
    names = ["-o", option.flag] if option.keyword == "output" else [option.flag]
    if option.opposite_flag:
        return click.Option(
            [f"{option.flag}/{option.opposite_flag}"], default=None, help=option.help
        )
    if not option.value:
        return click.Option(names, is_flag=True, default=None, help=option.help)
    if option.value.startswith("["):  # Its value may be left out.
        settings: dict[str, Any] = {"is_flag": False, "flag_value": "all"}
        return click.Option(names, metavar=option.value, help=option.help, **settings)
    multiple = option.kind.is_repeatable
    return click.Option(names, metavar=option.value, multiple=multiple, help=option.help)


def keywords_of(command: str, flags: dict[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments for the flags that were given."""
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    for option in options_of(command):
        if option.kind.write is option_kinds.names.write and option.keyword in given:
            given[option.keyword] = ",".join(given[option.keyword])
    return given | {"progress": True}
