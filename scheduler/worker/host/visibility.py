"""The variables that hide cards from a process. An executor sets those that Ray sets."""

from collections.abc import Mapping

NVIDIA, AMD, INTEL = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"
# It acts below AMD, whose ids count within the cards that it leaves.
ROCR = "ROCR_VISIBLE_DEVICES"
# It acts above INTEL, and its ids count within the cards that INTEL leaves.
ONEAPI = "ONEAPI_DEVICE_SELECTOR"

VARIABLES = (NVIDIA, AMD, INTEL, ROCR, ONEAPI)
NO_GPU = dict.fromkeys((NVIDIA, AMD, INTEL), "")


def visibility_in(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in VARIABLES if name in environment}


def showing(environment: Mapping[str, str], visibility: Mapping[str, str]) -> dict[str, str]:
    """Returns `environment` as it must be for a process to see what `visibility` leaves."""
    merged = {**environment, **visibility}
    # Ray copies the selector's id into the mask, and the selector would then hide that one card.
    if merged.get(INTEL) and "," not in merged[INTEL]:
        merged.pop(ONEAPI, None)
    return merged


def given_id(environment: Mapping[str, str]) -> str | None:
    """Returns the id of the card that an executor gave to a worker."""
    return next(filter(None, map(environment.get, (NVIDIA, AMD, INTEL))), None)


def listed_ids(variable: str, environment: Mapping[str, str]) -> list[str] | None:
    """Returns the ids that the user has left visible, or None if all of them are."""
    listed = environment.get(variable)
    if listed is None and variable == AMD:
        if ROCR in environment:
            return [str(index) for index, _ in enumerate(_split(environment[ROCR]))]
        listed = environment.get(NVIDIA)
    ids = None if listed is None else _split(listed)
    selected = _split(environment.get(ONEAPI, "*").removeprefix("level_zero:"))
    # A selector such as `level_zero:gpu` chooses a kind of device, and no card.
    if variable == INTEL and all(map(str.isdigit, selected)):
        return selected if ids is None else [ids[k] for k in map(int, selected) if k < len(ids)]
    return ids


def _split(listed: str) -> list[str]:
    """As in CUDA, nothing after an invalid id counts."""
    ids = [one.strip() for one in listed.split(",")]
    ends = (k for k, one in enumerate(ids) if one in ("", "NoDevFiles") or one.startswith("-"))
    return ids[: next(ends, None)]
