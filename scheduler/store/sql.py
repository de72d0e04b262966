"""Read-only DuckDB over a results folder."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from benchfleet.scheduler.store import row_files, upgrade
from benchfleet.scheduler.store.folder import Folder
from benchfleet.scheduler.store.parquet import ROW_SCHEMA
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.errors import IncompleteError, UserError

_NO_DOWNLOADS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_ROWS_AT_ONCE = 1024
_SQL_TYPES = {
    pa.string(): "varchar",
    pa.int64(): "bigint",
    pa.float64(): "double",
    pa.bool_(): "boolean",
    pa.timestamp("us", tz="UTC"): "timestamptz",
}
# Finding each case's last attempt is slow, and needless in a run that is one file.
_LAST = f"""qualify row_number() over (
    partition by run_id, case_id order by {row_files.PRECEDENCE_SQL}) = 1"""
# An attempt is in two files while its run is being compacted.
_EACH_ONCE = "select distinct on (run_id, case_id, attempt, finished_at) *"


@dataclass(frozen=True)
class _Files:
    compacted: list[str]
    loose: list[str]
    superseded: list[str]

    def all(self) -> list[str]:
        return self.compacted + self.loose + self.superseded


def query(results: Results, sql: str) -> pa.Table:
    return pa.concat_tables(stream(results, sql))


def stream(results: Results, sql: str) -> Iterator[pa.Table]:
    """Returns the answer, a few rows at a time, in at least one table.

    Sees the views `results` (each case's last attempt) and `attempts` (all).
    """
    with_attempts = "attempts" in sql.lower()
    files, begun, knows_secrets = _list_files(results, with_attempts), False, False
    while True:
        try:
            with _connect(results.folder, files, with_attempts) as database:
                reader = database.sql(_one_query(database, sql)).to_arrow_reader(_ROWS_AT_ONCE)
                for batch in reader:
                    table, begun = pa.Table.from_batches([batch]), True
                    if not knows_secrets and upgrade.free_text_columns(table):
                        results.folder.map(RunFolder.learn_secrets, results.runs_in_any_order())
                        knows_secrets = True
                    yield upgrade.masked(table)
                if not begun:
                    yield pa.Table.from_batches([], reader.schema)
                return
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            before, files = files, _list_files(results, with_attempts)
            # If a file has gone, a compaction replaced it, and the query is worth another try.
            if set(before.all()) <= set(files.all()):
                raise UserError(f"{error}{_quoting_hint(str(error), sql)}") from error
            if begun:
                cause = "a run was compacted while it was being printed: ask again"
                raise IncompleteError(f"the answer is incomplete, since {cause}") from error


def _one_query(database: duckdb.DuckDBPyConnection, sql: str) -> str:
    kinds = [statement.type for statement in database.extract_statements(sql)]
    if kinds == [duckdb.StatementType.SELECT]:
        return sql
    if kinds == [duckdb.StatementType.MULTI]:
        # So DuckDB calls any statement with a PIVOT in it. Only a query can stand in brackets.
        text = sql.encode()
        end = next((at for at, _ in duckdb.tokenize(sql) if text[at : at + 1] == b";"), len(text))
        with suppress(duckdb.ParserException):
            database.extract_statements(bracketed := f"from ({text[:end].decode()}\n)")
            return bracketed
    raise UserError("query is read-only: give exactly one SELECT statement")


def _quoting_hint(message: str, sql: str) -> str:
    unknown = re.search(r'column ("[^"]+") not found', message)
    return "\nIn SQL, text takes single quotes" if unknown and unknown[1] in sql else ""


def _list_files(results: Results, with_superseded: bool) -> _Files:
    folders = [run.folder for run in results.runs_in_any_order()]

    def paths(run: Folder, final: bool) -> list[str]:
        names = row_files.list_names(run, final)
        # To open the one file of each of a thousand runs would double the time.
        if not (len(names) == 1 and row_files.is_compacted(names[0])):
            names = list(row_files.read(run, final, row_files.ATTEMPT_COLUMNS))
        return [f"{run.path}/{name}" for name in names]

    files = _Files([], [], [])
    for final in results.folder.map(lambda run: paths(run, final=True), folders):
        (files.compacted if len(final) == 1 else files.loose).extend(final)
    if with_superseded:
        for superseded in results.folder.map(lambda run: paths(run, final=False), folders):
            files.superseded.extend(superseded)
    return files


def _connect(folder: Folder, files: _Files, with_attempts: bool) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=_NO_DOWNLOADS)
    # DuckDB's own reader is the quicker, but needs an extension for S3 and takes * ? [ for globs.
    native = folder.is_local and not set("*?[") & set("".join(files.all()))

    def source(name: str, paths: list[str]) -> str:
        if paths and native:
            return _read_parquet(paths)
        database.register(name, _dataset(folder, paths))
        return name

    parts = [f"(from {source('compacted', files.compacted)})"] if files.compacted else []
    if files.loose or not parts:
        # First, so that they are read before a compaction has long to replace them.
        parts.insert(0, f"(from {source('loose', files.loose)} {_LAST})")
    database.execute(f"create view results as {' union all '.join(parts)}")
    if with_attempts:
        database.execute(
            f"create view attempts as {_EACH_ONCE} from {source('stored', files.all())}"
        )
    database.execute(f"set allowed_paths = {_list_of(files.all() if native else [])}")
    database.execute("set enable_external_access = false; set lock_configuration = true")
    return database


def _dataset(folder: Folder, paths: list[str]) -> object:
    # Imported late, since it brings in pandas where that is installed.
    import pyarrow.dataset as ds

    return ds.dataset(paths, ROW_SCHEMA, "parquet", folder.filesystem)


def _read_parquet(paths: list[str]) -> str:
    """Given the schema, DuckDB fills in columns that old files lack without opening them all."""
    columns = ", ".join(
        f"'{f.name}': {{name: '{f.name}', type: '{_sql_type(f.type)}', default_value: null}}"
        for f in ROW_SCHEMA
    )
    return f"read_parquet({_list_of(paths)}, hive_partitioning = false, schema = map {{{columns}}})"


def _sql_type(arrow_type: pa.DataType) -> str:
    if pa.types.is_map(arrow_type):
        return f"map({_sql_type(arrow_type.key_type)}, {_sql_type(arrow_type.item_type)})"
    if pa.types.is_list(arrow_type):
        return f"{_sql_type(arrow_type.value_type)}[]"
    return _SQL_TYPES[arrow_type]


def _list_of(texts: list[str]) -> str:
    quoted = ("'" + text.replace("'", "''") + "'" for text in texts)
    return f"[{', '.join(quoted)}]"
