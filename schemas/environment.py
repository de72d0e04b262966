"""Which environment variables change what torch compiles, and so belong to a case's identity."""

from collections.abc import Mapping

_VARIANT_PREFIXES = (
    "TORCHINDUCTOR_",
    "TORCHDYNAMO_",
    "TORCH_DYNAMO_",
    "TORCH_COMPILE_",
    "AOT_INDUCTOR_",
)
_CACHE_WORDS = ("CACHE_DIR", "REMOTE", "REDIS")
_DIAGNOSTIC_WORDS = ("VERBOSE", "DEBUG_DIR", "JOB_ID")


def is_compiler_variable(name: str) -> bool:
    return name.startswith(_VARIANT_PREFIXES)


def variants_in(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in sorted(environment.items())
        if is_compiler_variable(name)
        and not any(word in name for word in _CACHE_WORDS + _DIAGNOSTIC_WORDS)
    }
