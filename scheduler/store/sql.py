"""Read-only DuckDB over a results folder."""

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from scheduler.store.results import Results
from schemas.arrow import ROW_SCHEMA
from schemas.errors import UserError

# pyarrow does the reading, so DuckDB needs no file, network or extension of its own.
_SEALED: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "lock_configuration": True,
}
_LAST_ATTEMPTS = """
    create view results as select * from final_rows
    qualify row_number() over (partition by run_id, case_id
                               order by attempt desc, finished_at desc) = 1
"""


def connect(results: Results) -> duckdb.DuckDBPyConnection:
    """A database with the views `results` (each case's last attempt) and `attempts` (all)."""
    final, superseded = [], []
    for run in results.runs():
        final += [f"{run.folder.path}/{name}" for name in run.row_files()]
        superseded += [f"{run.folder.path}/{name}" for name in run.superseded_files()]
    database = duckdb.connect(config=_SEALED)
    for view, files in {"final_rows": final, "attempts": final + superseded}.items():
        filesystem = results.folder.filesystem
        database.register(view, ds.dataset(files, ROW_SCHEMA, "parquet", filesystem))
    database.execute(_LAST_ATTEMPTS)
    return database


def query(results: Results, sql: str) -> pa.Table:
    with connect(results) as database:
        try:
            statements = database.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise UserError("query is read-only: give exactly one SELECT statement")
            return database.sql(sql).to_arrow_table()
        except (duckdb.Error, OSError) as error:
            raise UserError(str(error)) from error
