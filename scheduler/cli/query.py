import click

from scheduler.cli.common import Command, format_option
from scheduler.cli.output.tables import print_records
from schemas.errors import UserError


@click.command("query", cls=Command)
@click.argument("results")
@click.argument("sql")
@format_option()
def command(results: str, sql: str, output_format: str) -> None:
    """Run read-only DuckDB SQL on stored results.

    The view `results` has one line for each case of each run; `attempts` has retries too.
    """
    from scheduler.store.results import Results
    from scheduler.store.sql import query

    table = query(Results.open(results), sql)
    names = table.column_names
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"the query has two columns called {repeated[0]}: rename one with AS")
    print_records(table.to_pylist(maps_as_pydicts="strict"), output_format, columns=names)
