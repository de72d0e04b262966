"""The cases that one model has under the settings that were asked for."""

from collections.abc import Iterator, Sequence

from schemas.case import Case, Setting
from schemas.model import Model


def cases_of(model: Model, settings: Sequence[Setting]) -> list[Case]:
    fitted = {s.key: s for setting in settings for s in _fitted(model, setting)}
    return [Case(model=model.name, setting=setting) for setting in fitted.values()]


def _fitted(model: Model, setting: Setting) -> Iterator[Setting]:
    metadata, implied = model.metadata, {}
    if metadata.workload == "job":
        implied = {"backend": "eager", "mode": "training"}
    elif metadata.workload == "operator":
        # These are in its name, so under another device or mode it is another model.
        named = {key: str(metadata.params[key]) for key in {"device", "mode"} & {*metadata.params}}
        if any(getattr(setting, key) != named[key] for key in setting.model_fields_set & {*named}):
            return
        implied = {"backend": "eager", **named}
    asked = setting.model_fields_set
    setting = setting.replace(**{key: value for key, value in implied.items() if key not in asked})

    if setting.input_set is None and metadata.input_sets:
        yield from (setting.replace(input_set=name) for name in metadata.input_sets)
    elif setting.input_set is None or setting.input_set in metadata.input_sets or model.problem:
        yield setting
