"""Speech manifests, whose rows each name a segment of a longer recording in seconds."""

import io
from collections.abc import Callable, Iterator

import pyarrow as pa

from reshard import storage
from reshard.columnar.media import paths_alone
from reshard.engine.rows import Context, Rows
from reshard.engine.step import Dataset, require_packages
from reshard.errors import UsageError
from reshard.model.columns import Columns
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.schema import DataType

_STARTS, _ENDS = ("offset", "start", "start_time", "begin_time"), ("duration", "end", "end_time")
COLUMNS = (*_STARTS, *_ENDS)
_ROWS_AT_ONCE = 64
_ROUNDING = 0.1  # A manifest's times may pass the recording's end by so many seconds.

Find = Callable[[str], storage.Entry | None]


def are_possible(options: Options) -> bool:
    return options.segments == "cut" or "audio" in Columns(options).features.values()


class _BadSegment(Exception):
    """Its text says what is wrong with a row's segment."""


@frozen
class Segments:
    """The columns that give each row's recording, its start, and its duration or end."""

    audio: str
    start: str
    end: str
    is_cut: bool  # Otherwise the user has not said what to do, and a segment is refused.

    @classmethod
    def among(cls, media: dict[str, DataType], data: Dataset) -> "Segments | None":
        kinds, choice = data.columns.columns, data.options.segments
        numbers = [name for name in kinds if kinds[name].name.startswith(("int", "uint", "float"))]
        audio = next((name for name, kind in media.items() if kind.feature_name == "Audio"), None)
        start, end = (next((n for n in own if n in numbers), None) for own in (_STARTS, _ENDS))
        if choice == "whole" or not audio:
            return None
        if not (start and end):
            if choice:
                message = "--segments cut needs the columns `offset` and `duration`, in seconds."
                raise UsageError(message, "Name them with --rename, or leave it out.")
            return None
        if choice:
            require_packages("--segments cut", "media", {"soundfile": "soundfile"})
        return cls(audio, start, end, is_cut=bool(choice))

    def embedded(self, rows: Rows, find: Find, context: Context) -> Iterator[Rows]:
        """Yield the rows with their segments in the cells that held only a path."""
        if not self.is_cut:
            self._refuse_segments(rows)
            yield rows
            return
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            yield self._with_segments(rows.slice(first, first + _ROWS_AT_ONCE), find, context)

    def _refuse_segments(self, rows: Rows) -> None:
        """Clips that are cut already may keep a `start`, but each then has a file of its own."""
        cells, seen = rows.batch.column(self.audio), dict[str, float]()
        for index in paths_alone(cells).tolist():
            path, start = cells[index]["path"].as_py(), rows.batch[self.start][index].as_py() or 0
            if (start and self.start == "offset") or seen.setdefault(path, start) != start:
                raise UsageError(
                    f"{rows.place(index)}: `{self.start}` and `{self.end}` name a segment of the "
                    f"recording in `{self.audio}`.",
                    "Add --segments cut to embed each row's own segment, or --segments whole to "
                    "embed the whole file in every row.",
                    code="audio-segments",
                    column=self.start,
                )

    def _with_segments(self, rows: Rows, find: Find, context: Context) -> Rows:
        cells, faults = rows.batch.column(self.audio), {}
        values = cells.to_pylist()
        for index in paths_alone(cells).tolist():
            context.report(0)
            start, end = (rows.batch[name][index].as_py() for name in (self.start, self.end))
            start = start or 0
            if end is not None and self.end == "duration":
                end += start
            if entry := find(values[index]["path"]):  # A missing file is reported as any other is.
                try:
                    values[index]["bytes"] = _segment(entry, start, end)
                except _BadSegment as error:
                    faults[index] = str(error), repr(values[index]["path"])
        keep = context.reject_each(rows, faults)
        return rows.with_column(self.audio, pa.array(values, cells.type)).only(keep)


def _segment(entry: storage.Entry, start: float, end: float | None) -> bytes:
    """Cut WAV or FLAC with its exact samples. Any other coding becomes FLAC of 24 bits."""
    import soundfile

    try:
        with (
            storage.store_for(entry.path).open(entry.path) as file,
            soundfile.SoundFile(file) as sound,
        ):
            rate, seconds = sound.samplerate, sound.frames / sound.samplerate
            end = seconds if end is None else end
            if not 0 <= start < min(end, seconds) or end > seconds + _ROUNDING:
                raise _BadSegment("its segment does not lie within its recording")
            form, subtype = sound.format, sound.subtype
            is_exact = form in ("WAV", "WAVEX", "FLAC") and subtype.startswith("PCM")
            sound.seek(first := round(start * rate))
            samples = sound.read(round(end * rate) - first, "int32" if is_exact else "float64")
    except soundfile.LibsndfileError:
        raise _BadSegment("its recording is not WAV, FLAC, Ogg or MP3, or is damaged") from None
    if not is_exact:
        form, subtype = "FLAC", "PCM_24"
    soundfile.write(data := io.BytesIO(), samples, rate, subtype, format=form)
    return data.getvalue()
