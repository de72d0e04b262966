"""Makes the two arms of a comparison from two stored rows, or says why that cannot be done."""

import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchfleet.model_zoo.folders import folder_of
from benchfleet.scheduler.analysis.explain.stored_case import StoredCase
from benchfleet.scheduler.builds import git, packages, trees, uv
from benchfleet.scheduler.builds.environments import Installed
from benchfleet.scheduler.worker.host.speed_variables import WITHHELD
from benchfleet.schemas.case import Model
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.identity import mismatches
from benchfleet.schemas.masking import MASK
from benchfleet.schemas.tree import Tree

_installed = cache(Installed.of)


@dataclass(frozen=True)
class Rebuilder:
    build: str | None
    say: Callable[[str], None]

    def arms(self, old: StoredCase, new: StoredCase, model: Model, python: str | None) -> list[Arm]:
        """Raises UserError."""
        if not (old.environment and new.environment):
            raise UserError("a side does not record its environment, as an imported row does not")
        if not folder_of(model).is_dir():
            raise UserError(f"{folder_of(model)} is not here: run the gate where the run was made")
        if len({(one.row.python_version or "").rpartition(".")[0] for one in (old, new)}) > 1:
            raise UserError(f"the baseline ran under Python {old.row.python_version}")
        base = _installed(str(Path(shutil.which(python or sys.executable) or "").absolute()))
        ours, theirs = _variables(old), _variables(new)
        differing = {name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)}
        arms = []
        for case, tree in zip((old, new), self._trees(old, new, model), strict=True):
            own = {name: value for name, value in _variables(case).items() if name in differing}
            if lost := [name for name, value in own.items() if value == WITHHELD or MASK in value]:
                raise UserError(f"{lost[0]} differs, and its value was not stored")
            pins = self._pins(base, case, {*_imported(old), *_imported(new)})
            label = " ".join(filter(None, [(tree.commit or "")[:7] if tree else "", *pins[:1]]))
            setting = {"env": own} if own else {}
            arms.append(Arm(label=label, setting=setting, packages=(*pins,), tree=tree))
        return arms

    def _trees(self, old: StoredCase, new: StoredCase, model: Model) -> list[Tree | None]:
        was_edited = any(one.column == "model_source" for one in mismatches(old.row, new.row))
        if not was_edited and (old.row.commit == new.row.commit or not old.row.commit):
            return [None, None]
        if not old.row.commit:
            raise UserError("its code has changed, and the baseline records no commit")
        home = git.top_of(Path(model.zoo or "."))
        is_checked_out = new.row.commit in (None, git.commit_of(home, "HEAD"))
        commits = old.row.commit, None if is_checked_out else new.row.commit
        found = [
            Tree(home=str(home), commit=one and git.commit_of(home, one), build=self.build)
            for one in commits
        ]
        for tree in found:
            trees.folder_for(tree, self.say)
            trees.refuse_unbuilt(tree)
        return [*found]

    def _pins(self, base: Installed, case: StoredCase, used: set[str]) -> list[str]:
        assert case.environment
        wanted = {}
        for name, version in sorted(case.environment.packages.items()):
            own = base.packages.get(name)
            # The repository's own package comes from its commit.
            is_local = own and '"dir_info"' in (own.read_text("direct_url.json") or "")
            # Torch calls itself 2.14.1+cu130 even where its package is plain 2.14.1.
            is_there = own and own.version in (version, version.partition("+")[0])
            if name in used and not (is_local or is_there):
                wanted[name] = version
        if not wanted:
            return []
        with suppress(uv.CannotInstall):
            return self._made(base, [f"{name}=={version}" for name, version in wanted.items()])
        return self._made(
            base, [f"{n}=={version.partition('+')[0]}" for n, version in wanted.items()]
        )

    def _made(self, base: Installed, requirements: list[str]) -> list[str]:
        pins = packages.resolve(base, requirements, self.say)
        packages.python_with(base, pins, self.say)
        return pins


def _imported(case: StoredCase) -> list[str]:
    return ["torch", *(case.evidence.imported if case.evidence else ())]


def _variables(case: StoredCase) -> dict[str, str]:
    named = case.evidence.variables if case.evidence else {}
    return named | dict(text.split("=", 1) for text in case.row.speed_variables or ())
