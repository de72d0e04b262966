"""The bug report, in Markdown, with what PyTorch's maintainers ask for."""

from benchfleet.scheduler.reducing.faults import FaultSearch
from benchfleet.scheduler.reducing.job import Reducing
from benchfleet.scheduler.scenarios.reducing.model import Recorded
from benchfleet.schemas.reduction import Tried
from benchfleet.schemas.text import headline_of


def bug_report(job: Reducing, script: str) -> str:
    search, best = job.search, job.best
    assert search and best
    title = "A part of a model has become slower"
    if isinstance(search, FaultSearch):
        title = search.headline(search.stage)
    seen = job.printed or (best.tried.fault.message if best.tried.fault else "")
    versions = dict.fromkeys(_versions(one, job.row.device_name) for one in search.arms)
    names = ["baseline: ", "candidate: "] if len(versions) > 1 else [""]
    sections = {
        title: f"The script below has {best.tried.operators} operator(s), and needs only torch. "
        "It exits 1 while this is so." + f"\n\n```\n{seen}\n```" * bool(seen),
        "Ablation": _ablation(job, search) if isinstance(search, FaultSearch) else "",
        "Cause": _causes(job),
        "Versions": "\n".join(
            f"- {name}{text}" for name, text in zip(names, versions, strict=True)
        ),
        "Script": f"```python\n{script}```",
    }
    return "\n\n".join(f"### {heading}\n\n{text}" for heading, text in sections.items() if text)


def _ablation(job: Reducing, search: FaultSearch) -> str:
    assert job.best
    outcomes = job.ablation | {search.stage: job.best.tried}
    lines = ["| backend | result |", "|---|---|", "| no compiler | right |"]
    for stage in search.stages:
        lines.append(f"| {_named(stage)} | {_outcome(outcomes.get(stage))} |")
    return "\n".join(lines)


def _outcome(tried: Tried | None) -> str:
    if tried is None or tried.unusable:
        return "not tried"
    return headline_of(tried.fault.message).replace("|", "\\|") if tried.fault else "right"


def _causes(job: Reducing) -> str:
    lines = []
    for one in job.causes:
        if one.cause == "setting":
            lines.append(f"`{one.where} = {one.candidate}`: {one.detail}.")
        elif one.cause == "compiler":
            lines.append(f"`{one.where}`: {one.detail}.")
        else:
            lines.append(f"In the whole model: {one}.")
    if job.sought_the_cause:
        found = {one.cause for one in job.causes}
        lines += ["Torch's bisector names no pass."] * ("compiler" not in found)
        lines += ["None of the usual settings avoids it."] * ("setting" not in found)
    lines += [f"Not finished: {work}." for work in job.left_undone]
    return "\n".join(f"- {line}" for line in lines)


def _versions(arm: Recorded, device_name: str | None) -> str:
    versions, spec = arm.versions, arm.spec
    words = [f"torch {versions.torch_version} ({(versions.torch_git_version or 'no commit')[:12]})"]
    words += [f"{name} {version}" for name, version in arm.tools.items()]
    words += [f"CUDA {versions.torch_cuda}"] * (spec.device == "cuda")
    words += [f"{device_name}, {spec.threads} thread(s), {spec.precision}"]
    return "; ".join(words)


def _named(backend: str) -> str:
    return "`eager`, which is dynamo alone" if backend == "dynamo_eager" else f"`{backend}`"
