"""Puts the data, the scripts and the charting library into one file."""

import html
import json
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

from benchfleet.schemas.errors import UserError

_SCRIPTS = ("tables.js", "filter.js", "charts.js", "causes.js", "page.js")


def charting_library() -> str:
    """Reads plotly.js from the Python package's files, without importing the package."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise UserError("report needs the `charts` extra: pip install plotly")
    return (Path(spec.origin).parent / "package_data/plotly.min.js").read_text(encoding="utf-8")


def render(content: dict[str, Any], library: str) -> str:
    def asset(name: str) -> str:
        return files(__package__).joinpath(name).read_text(encoding="utf-8")

    # NaN is not JSON, and a `<` could end the script element that holds the data.
    finite = json.loads(json.dumps(content), parse_constant=lambda _: None)
    return Template(asset("page.html")).substitute(
        title=html.escape(content["run_id"]),
        style=asset("page.css"),
        data=json.dumps(finite, separators=(",", ":")).replace("<", "\\u003c"),
        library=library.replace("</script", "<\\/script"),
        script="\n".join(map(asset, _SCRIPTS)),
    )
