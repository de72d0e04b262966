import click

from scheduler.cli.common import Command, format_option, warn
from scheduler.cli.tables import print_records


@click.command("list", cls=Command)
@click.option("--zoo", "zoos", multiple=True, metavar="DIR", help="Also list this folder's models.")
@click.option("--suite", metavar="NAME|FILE", help="List only this suite's models.")
@click.option("--suites", "list_suites", is_flag=True, help="List the built-in suites instead.")
@format_option
def command(
    zoos: tuple[str, ...], suite: str | None, list_suites: bool, output_format: str
) -> None:
    """List the models, or the suites."""
    from model_zoo.discovery import built_in_suites, find_models, read_model, read_suite
    from scheduler.planning.selection import select_models

    if list_suites:
        suites = [
            {"name": name, "description": read_suite(name, warn).description}
            for name in built_in_suites()
        ]
        print_records(suites, output_format)
        return

    zoo_of = find_models(zoos, warn)
    names = select_models(zoo_of, read_suite(suite, warn), []) if suite else list(zoo_of)
    records = [
        {
            "name": model.name,
            "zoo": model.zoo or "built-in",
            "train_batch": model.metadata.default_train_bsize,
            "eval_batch": model.metadata.default_eval_bsize,
            "fixed_batch": model.metadata.allow_customize_bsize is False,
            "description": model.problem or model.metadata.description,
        }
        for model in (read_model(name, zoo_of[name], warn) for name in names)
    ]
    print_records(records, output_format)
