"""The state of a repository that one arm of a comparison runs."""

from pathlib import Path

from benchfleet.schemas.base import Schema


class Tree(Schema):
    # The top of the user's checkout.
    home: str
    # None stands for the files as they are now.
    commit: str | None = None
    build: str | None = None
    # The other arm's checkout, if it has one of its own.
    beside: str | None = None
    # Paths of the benchmark's own code, which a commit that lacks them gets from the working tree.
    borrowed: tuple[str, ...] = ()
    # Where a commit's copy is kept for next time.
    work_dir: str | None = None

    def inner_path(self, path: Path) -> Path | None:
        """Returns the path from the top of the checkout, or None if it lies elsewhere."""
        real = path.resolve()
        if "site-packages" in real.parts or not real.is_relative_to(self.home):
            return None
        return real.relative_to(self.home)
