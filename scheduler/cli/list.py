import click

from scheduler.cli.common import Command, format_option, warn
from scheduler.cli.output.tables import print_records


@click.command("list", cls=Command)
@click.option("--zoo", "zoos", multiple=True, metavar="DIR", help="Also list this folder's models.")
@click.option("--suite", metavar="NAME|FILE", help="List only this suite's models.")
@click.option("--suites", "list_suites", is_flag=True, help="List the built-in suites instead.")
@format_option()
def command(
    zoos: tuple[str, ...], suite: str | None, list_suites: bool, output_format: str
) -> None:
    """List the models, or the suites."""
    from model_zoo.discovery import Catalogue
    from model_zoo.suites import built_in_suites, read_suite
    from scheduler.planning.planner import Planner
    from scheduler.planning.request import Request

    if list_suites:
        suites = [
            {"name": name, "description": read_suite(name, warn).description}
            for name in built_in_suites()
        ]
        print_records(suites, output_format)
        return

    if suite:
        models = list(Planner(Request(suite=suite, zoos=zoos), warn).models.values())
    else:
        catalogue = Catalogue(zoos, warn)
        models = [catalogue.read(name) for name in catalogue.names]
    records = [
        {
            "name": model.name,
            "zoo": model.zoo or "built-in",
            "train_batch": model.metadata.default_train_bsize,
            "eval_batch": model.metadata.default_eval_bsize,
            "fixed_batch": model.metadata.allow_customize_bsize is False,
            "description": model.problem or model.metadata.description,
        }
        for model in models
    ]
    print_records(records, output_format)
