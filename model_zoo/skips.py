"""Which of upstream's reasons to leave a model out hold for a request."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Skips:
    # Those that its dynamo harness lists for a suite. A model that `--only` names is spared them.
    listed: bool = True
    # Also the models that it lists as slow.
    slow: bool = False
    # Its pytest suite knows none of that harness's rules, and obeys a model's own metadata.
    as_pytest: bool = False


AS_LISTED = Skips()
