import dataclasses
import enum
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from types import MappingProxyType, SimpleNamespace

import pytest
import torch

from benchfleet.scheduler.child.state.tensors import map_tensors, named_tensors, tensors_in


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: object


class Plain:
    def __init__(self, x):
        self.x, self.me = [x], self


class Output(OrderedDict):
    def __setitem__(self, key, item):
        super().__setitem__(key, item)
        setattr(self, key, item)


class Tagged(list):
    def __init__(self, x):
        self.x = x


HOLDERS = {
    ".x": [Frozen, Tagged, lambda x: SimpleNamespace(x=x)],
    ".x[0]": [Plain],
    "[0]": [namedtuple("Batch", "x"), lambda x: deque([x]), lambda x: (x,)],
    "[1]": [lambda x: torch.return_types.max([None, x])],
    "['x']": [
        lambda x, kind=kind: kind({"x": x})
        for kind in (dict, UserDict, MappingProxyType, Output, lambda d: defaultdict(list, d))
    ],
}


@pytest.mark.parametrize(("name", "hold"), [(n, h) for n in HOLDERS for h in HOLDERS[n]])
def test_a_tensor_is_found_and_changed_in_a_copy_of_what_holds_it(name, hold):
    tensor = torch.ones(2, requires_grad=True)
    old = hold(tensor)
    new = map_tensors(torch.Tensor.double, old)
    ((path, changed),) = named_tensors(new, "")
    assert (type(new), path, changed.dtype) == (type(old), name, torch.float64)
    assert changed.is_leaf
    assert changed.requires_grad
    assert [id(found) for found in tensors_in(old)] == [id(tensor)]


def test_inputs_that_were_one_tensor_or_overlapped_still_do():
    whole = torch.arange(12.0).reshape(3, 4)
    first, again, column = map_tensors(torch.Tensor.double, (whole, whole, whole[1:, 2]))
    column += 100
    assert first is again
    assert (first[:, 2].tolist(), whole[:, 2].tolist()) == ([2, 106, 110], [2, 6, 10])


def test_overlapping_views_still_take_a_layout_that_is_asked_for():
    frames, layout = torch.rand(3, 2, 4, 4), torch.channels_last
    views = map_tensors(lambda t: t.contiguous(memory_format=layout), [frames[1:], frames[:-1]])
    assert [view.is_contiguous(memory_format=layout) for view in views] == [True, True]


def test_an_empty_cache_is_copied_but_what_stands_for_itself_is_not():
    cache = SimpleNamespace(keys=[])
    constants = [object(), enum.Enum("Mode", "on").on, torch.float32, len, Plain, torch, "text"]
    copied, *others = map_tensors(torch.clone, [cache, *constants])
    copied.keys.append(1)
    assert cache.keys == []
    assert [*map(id, others)] == [*map(id, constants)]
    assert map_tensors(torch.clone, torch.Size([2])).numel() == 2


def test_a_module_holds_its_plain_attributes_too():
    module = torch.nn.Linear(2, 2, bias=False)
    module.table = {"rows": torch.ones(3)}
    assert [tensor.numel() for tensor in tensors_in(module)] == [4, 3]
