"""ONNX Runtime as a backend. It needs `pip install onnxruntime onnxscript`.

Copy this file into the folder that you run from, and give `--backend onnx_backend:prepare`.
"""

import onnxruntime
import torch
from torch.utils import _pytree as pytree


def prepare(module, inputs, threads):
    args, kwargs = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
    program = torch.onnx.export(module, args, kwargs=kwargs, dynamo=True, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads would otherwise go on spinning during eager's turn, and slow that down.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [one.name for one in session.get_inputs()]
    form = program.exported_program.call_spec.out_spec

    def run(*args, **kwargs):
        tensors = (one for one in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(one))
        outputs = session.run(None, dict(zip(names, (one.numpy() for one in tensors), strict=True)))
        return pytree.tree_unflatten(map(torch.from_numpy, outputs), form)

    return run
