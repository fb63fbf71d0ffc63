"""The CSV tables again, typed and compressed."""

from itertools import islice
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

from cellvigil.results.files import replacing
from cellvigil.results.tables import COLUMNS, as_text

_FREE_TEXT = ("label", "reason", "message", "text")
_WORDS = ("field", "status", "state", "fate", "kind", "model", "rule", "scope", "picture")
_WHOLE = ("frame", "live", "dead", "rounded", "track", "parent", "first_frame", "last_frame", "decided_frame", "deaths")
_TYPES = dict.fromkeys(_FREE_TEXT + _WORDS, pa.string()) | dict.fromkeys(_WHOLE, pa.int64()) | {"final": pa.bool_()}
_BLOCKS_IN_GROUP = 16  # of 1 MB of CSV. The reader runs dozens of blocks ahead, so larger ones cost memory.


def write_parquet(folder: Path) -> None:
    for name, columns in COLUMNS.items():
        if not (source := folder / f"{name}.csv").exists():
            continue
        types = {column: _TYPES.get(column, pa.float64()) for column in columns.split()}
        parsing, converting = csv.ParseOptions(newlines_in_values=True), csv.ConvertOptions(column_types=types)
        with (
            replacing(folder / f"{name}.parquet") as scratch,
            csv.open_csv(source, parse_options=parsing, convert_options=converting) as blocks,
            parquet.ParquetWriter(scratch, blocks.schema, compression="zstd") as writer,
        ):
            while group := list(islice(blocks, _BLOCKS_IN_GROUP)):
                writer.write_table(_as_written(pa.Table.from_batches(group)))


def _as_written(table: pa.Table) -> pa.Table:
    """Without the apostrophes that only a spreadsheet needs."""
    for at, name in enumerate(table.column_names):
        if name in _FREE_TEXT:
            texts = [text[1:] if as_text(text[1:]) == text else text for text in table[name].to_pylist()]
            table = table.set_column(at, name, pa.array(texts, pa.string()))
    return table
