"""Which part of the compiler is at fault in a script, and which setting avoids the fault."""

from collections.abc import Iterator, Sequence
from functools import partial

from benchfleet.scheduler.reducing.drafts import Draft
from benchfleet.scheduler.reducing.faults import FaultSearch
from benchfleet.scheduler.scenarios.reducing import model, tries
from benchfleet.schemas.evidence import Cause
from benchfleet.schemas.reduction import Tried, TrySwitches
from benchfleet.schemas.setting import BACKENDS_OF_INDUCTOR

# Of those that avoid a fault, the first is named, so the narrowest come first.
_OF_INDUCTOR = {
    "inplace_buffers": False,
    "allow_buffer_reuse": False,
    "layout_optimization": False,
    "comprehensive_padding": False,
    "emulate_precision_casts": True,
    "split_reductions": False,
    "joint_graph_constant_folding": False,
    "unroll_reductions_threshold": 1,
    "cpp.enable_tiling_heuristics": False,
    "cpp.enable_loop_tail_vec": False,
    "triton.cudagraphs": False,
    "pattern_matcher": False,
    "epilogue_fusion": False,
    "max_fusion_size": 1,
    "cpp.simdlen": 1,
}
_OF_ANY = {
    "torch._functorch.config.cse": False,
    "torch._functorch.config.activation_memory_budget": 0,
    "torch._dynamo.config.automatic_dynamic_shapes": False,
    "torch._dynamo.config.specialize_float": True,
}
_KINDS = {"decomposition": "decomposition", "lowerings": "lowering"}


def guilty_pass(search: FaultSearch, draft: Draft) -> Cause | None:
    """As torch's bisector does, it switches each subsystem off, and then its later uses."""
    asking = partial(tries.subsystems, search.arm.arm, search.stage)
    names = search.crew.do("asking torch's bisector", asking)
    names = [name for name in names if name != "cudagraphs" or search.spec.uses_cudagraphs]
    each = [TrySwitches(subsystem=name) for name in names]
    found = next(
        (
            (one, uses)
            for one, tried, uses in _tried(search, draft, each)
            if uses and _is_sound(tried)
        ),
        None,
    )
    if found is None:
        return None
    switches, uses = found
    # With `low` uses it is sound, and with `high` it is not. Each use may bring further ones.
    low, high, guilty = 0, None, uses[0]
    while high is None or high - low > 1:
        allowed = max(low + 1, len(uses)) if high is None else (low + high) // 2
        ((tried, seen),) = search.try_switched(
            draft, [TrySwitches([], switches.subsystem, allowed)]
        )
        if not _is_sound(tried):
            high = allowed
        elif len(seen) <= allowed:
            # With nothing switched off it is sound too, so the fault comes and goes.
            return None
        else:
            low, uses, guilty = allowed, seen, seen[allowed]
    kind = _KINDS.get(switches.subsystem or "", "pass")
    detail = (
        f"the reduced script is sound without this {kind} and the later ones, by torch's bisector"
    )
    return Cause("compiler", f"{switches.subsystem}: {guilty}", detail=detail)


def avoiding_setting(search: FaultSearch, draft: Draft) -> Cause | None:
    """All are tried together first, and then by halves, since most faults need none or one."""
    if not search.stages[:-1] and search.stage != "dynamo_eager":
        return None
    of_inductor = {f"torch._inductor.config.{name}": value for name, value in _OF_INDUCTOR.items()}
    settings = [*((of_inductor if search.stage in BACKENDS_OF_INDUCTOR else {}) | _OF_ANY).items()]

    def first_among(some: Sequence[tuple[str, object]]) -> tuple[str, object] | None:
        ((tried, _),) = search.try_switched(draft, [TrySwitches([*map(_statement, some)])])
        if tried.fault == search.fault:
            return None
        if len(some) == 1:
            return some[0] if _is_sound(tried) else None
        return first_among(some[: len(some) // 2]) or first_among(some[len(some) // 2 :])

    if (found := first_among(settings)) is None:
        return None
    again = partial(model.fault_of_the_model, search.arm.arm, search.trial, [_statement(found)])
    in_the_model = search.crew.do("trying that setting on the model", again)
    where = "the reduced script, but not in the model" if in_the_model else "the model too"
    return Cause(
        "setting", found[0], None, str(found[1]), detail=f"it avoids the fault, in {where}"
    )


def _statement(setting: tuple[str, object]) -> str:
    return f"{setting[0]} = {setting[1]!r}"


def _tried(
    search: FaultSearch, draft: Draft, each: list[TrySwitches]
) -> Iterator[tuple[TrySwitches, Tried, list[str]]]:
    width = max(1, len(search.crew.idle))
    for batch in (each[k : k + width] for k in range(0, len(each), width)):
        for switches, (tried, uses) in zip(batch, search.try_switched(draft, batch), strict=True):
            yield switches, tried, uses


def _is_sound(tried: Tried) -> bool:
    return not (tried.fault or tried.unusable)
