"""Whether a sample's result has the same bits in a smaller batch: half of it, and so on to one."""

from dataclasses import replace

import torch

from ....schemas.failure import Failure
from ..compiler import backends, compile_counters
from ..errors import Skip
from ..measure.observation import not_finite
from ..model.loaded_model import LoadedModel
from ..model.model_state import ModelState
from ..protocol import AccuracyResult
from ..state.lazy import finish_lazy_parts
from ..state.tensors import map_tensors, named_tensors

Outputs = dict[str, torch.Tensor]


def check_batch_invariance(loaded: LoadedModel) -> AccuracyResult:
    """It checks the forward pass in eval(), since gradients and batch statistics mix samples."""
    spec, whole = loaded.spec, loaded.spec.batch_size
    if loaded.program:
        raise Skip("batch invariance is checked for one call of the module, which this is not")
    if whole < 2:
        raise Skip("a batch of one has no smaller batch to be compared with")
    if not any(tensor.shape[:1] == (whole,) for tensor in loaded.inputs):
        raise Skip(f"no input has the batch of {whole} first, so it cannot be cut")
    if spec.device == "cuda":
        _keep_sums_whole()
    loaded.module.eval()
    state = ModelState(loaded)
    expected = _outputs(state, whole)
    graphs = compile_counters.graphs(spec) if backends.uses_dynamo(spec) else None
    result = AccuracyResult(0.0, graphs=graphs)
    # Garbage is the same in any batch.
    if mismatch := not_finite(list(expected.values())):
        return replace(result, mismatch=_nothing_compared(mismatch.text))
    for size in (whole >> halvings for halvings in range(1, whole.bit_length())):
        actual = _outputs(state, size)
        names = [name for name in expected if name in actual]
        result = replace(result, tensors_compared=len(names))
        if not names:
            return replace(result, mismatch=_nothing_compared("no output has the batch first"))
        for name in names:
            if how := _difference(actual[name], expected[name][:size]):
                where = f"{name} is not the same in a batch of {size} as in one of {whole}"
                return replace(
                    result, mismatch=Failure("accuracy_failed", f"{where}: {how}", subject=name)
                )
    return result


def _nothing_compared(why: str) -> Failure:
    return Failure("accuracy_failed", f"nothing was compared: {why}", "nothing_compared")


def _keep_sums_whole() -> None:
    """cuBLAS would split a sum in a way that depends on the batch."""
    torch.backends.cuda.preferred_blas_library("cublaslt")
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = (False, False)
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = (False, False)


def _outputs(state: ModelState, size: int) -> Outputs:
    """Compiles for this batch size, and returns the outputs whose first dimension is the batch."""
    loaded = state.loaded

    def cut(tensor: torch.Tensor) -> torch.Tensor:
        return (tensor[:size] if tensor.shape[:1] == (loaded.spec.batch_size,) else tensor).clone()

    state.begin_run()
    if backends.uses_dynamo(loaded.spec):
        torch.compiler.reset()
    args, kwargs = map_tensors(cut, (loaded.args, loaded.kwargs))
    part = replace(loaded, spec=replace(loaded.spec, batch_size=size), args=args, kwargs=kwargs)
    forward = backends.prepare(part)
    with loaded.autocast(), compile_counters.counting_breaks():
        output = forward(*args, **kwargs)
        lazy_parts = finish_lazy_parts(output)
    found = (*named_tensors(output, "output"), *named_tensors(lazy_parts, "output's lazy parts"))
    return {
        name: one.detach().to("cpu", copy=True) for name, one in found if one.shape[:1] == (size,)
    }


def _difference(actual: torch.Tensor, expected: torch.Tensor) -> str | None:
    if actual.shape != expected.shape:
        return f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
    if not (differing := actual != expected).any():
        return None
    got, wanted = (one[differing][0].item() for one in (actual, expected))
    return f"{int(differing.sum())} of {actual.numel()} values differ, such as {got}, not {wanted}"
