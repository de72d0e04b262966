"""What `compare` adds to a plan: two arms, and the rules by which they are judged."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from benchfleet.schemas.base import Schema, Share
from benchfleet.schemas.case import Model
from benchfleet.schemas.masking import mask
from benchfleet.schemas.setting import Method, Setting
from benchfleet.schemas.tree import Tree

ComparedMetric = Literal["latency", "cold_start", "memory", "ttft", "tpot", "mean"]


class Arm(Schema):
    """The baseline or the candidate: what it changes in the plan's settings, method and models."""

    label: Annotated[str, AfterValidator(mask)] = ""
    setting: dict[str, Any] = Field(default_factory=dict)
    method: dict[str, Any] = Field(default_factory=dict)
    # What is installed in place of what its interpreter has, each as a requirement for one version.
    packages: tuple[str, ...] = ()
    # Of those, the names that the user gave.
    named_packages: tuple[str, ...] = ()
    tree: Tree | None = None
    # None stands for a model that this arm lacks.
    models: dict[str, Model | None] = Field(default_factory=dict)

    def setting_from(self, common: Setting) -> Setting:
        env = {"env": common.env | self.setting["env"]} if "env" in self.setting else {}
        return replace(common, **self.setting | env)

    def method_from(self, common: Method) -> Method:
        return replace(common, **self.method)

    def model_from(self, common: Model) -> Model | None:
        model = self.models.get(common.name, common)
        return model.model_copy(update={"tree": self.tree}) if model and self.tree else model

    @property
    def identity(self) -> list[object]:
        tree = [self.tree.commit, self.tree.build] if self.tree else []
        return [self.setting, self.method, sorted(self.models), *self.packages, *tree]


class ComparisonRules(Schema):
    tolerance: Share = 0.03
    # The chance of any false alarm in the whole run.
    false_alarm: Share = 0.01
    # Those that can fail a case. The others are only shown.
    metrics: tuple[ComparedMetric, ...] = ("latency",)
    # Whether to measure where the time of a changed case went.
    explain: bool = False
    # Whether other answers fail a case even though the arms differ in their code or flags.
    accuracy: bool = False

    def for_setting(self, setting: Setting) -> "ComparisonRules":
        """Adds the metrics that are always judged: the mean step, and a generation's two times."""
        more = ("ttft", "tpot", "mean") if setting.generate else ("mean",)
        return self.model_copy(update={"metrics": tuple(dict.fromkeys((*self.metrics, *more)))})


class Comparison(Schema):
    baseline: Arm
    candidate: Arm
    rules: ComparisonRules = Field(default_factory=ComparisonRules)

    @property
    def arms(self) -> tuple[Arm, Arm]:
        return self.baseline, self.candidate

    @property
    def identity(self) -> list[object]:
        """It leaves out the zoos' paths, which vary by machine."""
        return [self.rules.stated(), *(arm.identity for arm in self.arms)]
