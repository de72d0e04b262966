"""A case of `compare`: each arm's own scenario, in turns, over pairs of fresh processes."""

from benchfleet.scheduler.scenarios.compare.guilt import Compare

__all__ = ["Compare"]
