"""Which model each arm of a comparison runs under a name."""

from collections.abc import Mapping

from model_zoo.discovery import Catalogue
from scheduler.planning.request import Request
from schemas.comparison import Arm, Comparison
from schemas.model import Model


def plan_comparison(request: Request, models: Mapping[str, Model]) -> Comparison | None:
    if (asked := request.comparison) is None:
        return None
    arms_zoos = {*asked.baseline_zoos, *asked.candidate_zoos}

    def with_models(arm: Arm, zoos: tuple[str, ...]) -> Arm:
        # Whatever there is to warn of was said when the models were selected.
        catalogue = Catalogue(request.zoos + zoos, lambda _: None, request.checkout_skips)
        differing = [name for name, model in models.items() if model.zoo in arms_zoos]
        return arm.model_copy(update={"models": {name: catalogue.find(name) for name in differing}})

    return Comparison(
        baseline=with_models(asked.baseline, asked.baseline_zoos),
        candidate=with_models(asked.candidate, asked.candidate_zoos),
        rules=asked.rules,
    )
