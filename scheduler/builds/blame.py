"""Finds which of the packages that differ between two environments is at fault, and since when."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchfleet.scheduler.builds import environments, packages, uv
from benchfleet.scheduler.builds.environments import Installed
from benchfleet.scheduler.builds.search import narrow
from benchfleet.schemas.evidence import Cause

# Given an interpreter, it says whether the fault shows there, or None if it cannot tell.
IsBad = Callable[[str], bool | None]


@dataclass(frozen=True)
class Blame:
    """`asked` has the packages that the user named, which speak for any that are tied to them."""

    old: Installed
    new: Installed
    is_bad: IsBad
    say: packages.Say
    asked: Sequence[str] = ()

    def cause(self, only_packages_differ: bool) -> Cause | None:
        """Returns None if no package differs."""
        if not (changed := self._changed()):
            return None
        if self.old.cache_tag != self.new.cache_tag:
            return _unknown("the arms have other releases of Python, so their packages cannot mix")
        if not only_packages_differ and self._is_bad_with(()) is not False:
            return _unknown("it does not go away when the candidate has the baseline's packages")
        # Each step adds a package and those that it cannot do without, the least entangled first.
        steps: list[frozenset[str]] = [frozenset()]
        for group in sorted(map(self._tied_to, changed), key=len):
            if not group <= steps[-1]:
                steps.append(steps[-1] | group)
        good, bad = narrow(len(steps), lambda step: self._is_bad_with(steps[step]))
        suspects = steps[bad] - steps[good]
        if bad - good > 1:
            return _unknown(f"the mixes that would tell could not be judged: {_listed(suspects)}")
        name = min(suspects, key=self._precedence)
        return self._verdict(name, suspects, steps[bad])

    def _verdict(self, name: str, suspects: Collection[str], mix: Collection[str]) -> Cause:
        before, after = self.old.versions.get(name), self.new.versions.get(name)
        tied, others = self._tied_to(name), sorted({*mix} - self._tied_to(name))
        notes = [f"it is tied to {_listed({*suspects} - {name})}"] * (len(suspects) > 1)
        is_known = not others and len(tied) < len(self._changed())
        if not (is_enough := is_known or self._is_bad_with(tied)) and not others:
            return _unknown("it does not come when the baseline has the candidate's packages")
        if not is_enough:
            notes.insert(0, f"it brings the change only beside the new {_listed(others)}")
        elif before and after:
            notes.insert(0, self._first_bad_release(name, before, after))
        detail = "; ".join(notes) or "it brings the change alone"
        return Cause("environment", name, before, after, detail=detail)

    def _first_bad_release(self, name: str, before: str, after: str) -> str:
        self.say(f"listing the releases of {name}")
        releases = [before, *packages.releases_between(self.old, name, before, after), after]

        def is_bad(step: int) -> bool | None:
            try:
                pins = packages.resolve(self.old, [f"{name}=={releases[step]}"], self.say)
                with packages.temporary_environment(self.old, pins, self.say) as folder:
                    return self._try(folder, f"{name} {releases[step]}")
            except uv.CannotInstall:
                return None

        good, bad = narrow(len(releases), is_bad)
        text = f"the first bad release is {releases[bad]}, and {releases[good]} is good"
        untried = ", ".join(releases[good + 1 : bad])
        return text + f"; {untried} could not be judged" * bool(untried)

    def _changed(self) -> list[str]:
        old, new = self.old.versions, self.new.versions
        return sorted(n for n in {*old, *new} if old.get(n) != new.get(n) or n in self.asked)

    def _tied_to(self, name: str) -> frozenset[str]:
        """Returns the fewest packages that must change with this one for requirements to hold."""
        changed, moved = self._changed(), {name}
        while True:
            mix = {
                one: (self.new if one in moved else self.old).versions.get(one) for one in changed
            }
            more = {other for one in moved for other in self.new.objections(one, mix)}
            more |= {one for one in changed if moved & {*self.old.objections(one, mix)}}
            if more <= moved:
                return frozenset(moved)
            moved |= more

    def _precedence(self, name: str) -> tuple[bool, bool, int, str]:
        return name not in self.asked, name != "torch", -len(self._tied_to(name)), name

    def _is_bad_with(self, names: Collection[str]) -> bool | None:
        with environments.empty_environment(self.old, packages.kept_folder()) as folder:
            environments.link_packages(folder, self.new, names)
            environments.link_the_rest(folder, self.old, names)
            return self._try(folder, f"the new {_listed(names)}" if names else "the old packages")

    def _try(self, folder: Path, what: str) -> bool | None:
        self.say(f"trying {what}")
        return self.is_bad(str(folder / "bin/python"))


def _unknown(why: str) -> Cause:
    return Cause("unknown", "no package is blamed", detail=why)


def _listed(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)
