"""Writes down one eager pass of a model, call by call, as code that needs only torch."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ....schemas.reduction import Drawn, ModelListing, Statement, call_name
from .. import private
from ..model.loaded_model import LoadedModel, seed_everything
from ..model.loaders import MODEL_MODULE
from ..model.model_state import is_plain
from ..state.tensors import tensors_in
from .drawing import drawn_like
from .numbers import following_math, remembering
from .sources import UNREADABLE, Sources
from .spelling import Unwritable, spelled_arguments, spelled_call
from .switching import settings_for

_OF_THE_SIZE = ("shape", "size", "numel", "__len__")
# A script takes its own gradients.
_LEFT_OUT = ("backward", "grad", "register_hook", "retain_grad")
_NAME = re.compile(r"\$(v\d+)")


def record(loaded: LoadedModel) -> ModelListing:
    seed_everything()
    if any(map(torch.nn.parameter.is_lazy, loaded.module.parameters())):
        loaded.forward()
    with loaded.autocast():
        recorder = Recorder(loaded, tensors_in(loaded.module))
        return recorder.listing(lambda: loaded.eager(*loaded.args, **loaded.kwargs))


class Recorder(TorchFunctionMode):
    """The tensors that are `held` last from call to call. Any other that turns up is an input."""

    def __init__(self, loaded: LoadedModel, held: list[torch.Tensor]) -> None:
        super().__init__()
        self._loaded, self._held = loaded, {id(tensor) for tensor in held}
        self.sources = Sources(loaded.module.training)
        self._paths = {module: path for path, module in loaded.module.named_modules()}
        self._statements: list[Statement] = []
        # It holds no tensor alive, and never compares two by their values.
        self._names: Any = WeakIdKeyDictionary()
        self._drawn: dict[str, Drawn] = {}
        self._numbers: dict[str, str] = {}
        self._count, self._is_paused = 0, False
        self._usual = self._contexts()
        self._calls: Counter[str] = Counter()
        self._path_of_call: dict[str, str] = {}
        # Each call under way, with its code as far as it is known before it has returned.
        self._under_way: list[tuple[str, Statement | None]] = []
        self._whole_calls: dict[str, Statement] = {}

    def listing(self, step: Callable[[], Any]) -> ModelListing:
        loaded, file = self._loaded, sys.modules.get(MODEL_MODULE)
        # First, since a module's attributes and hooks are to be as the first call finds them.
        own = (one for one in self._paths if not type(one).__module__.startswith("torch."))
        self._makers = {module: self.sources.maker_of(module) for module in own}
        with ExitStack() as held:
            for module in self._paths:
                if not isinstance(module, torch.jit.ScriptModule):
                    before = module.register_forward_pre_hook(
                        self._enter, prepend=True, with_kwargs=True
                    )
                    held.callback(before.remove)
                    held.callback(module.register_forward_hook(self._leave).remove)
            with following_math(), self:
                output = step()
                output = list(output) if isinstance(output, Iterator) else output
        results = [self._names[one] for one in tensors_in(output) if one in self._names]
        settings = []
        for name, value in settings_for(loaded.spec).items():
            with suppress(*UNREADABLE):
                settings.append(f"{name} = {self.sources.spell(value)}")
        return ModelListing(
            self._statements,
            results,
            self._drawn,
            self._numbers,
            self._whole_calls,
            self._path_of_call,
            self.sources.definitions,
            self.sources.effects_of(file),
            settings,
        )

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or self._is_paused or _is_transforming():
            return function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        name = function.__self__.__name__ if name in ("__get__", "__set__") else name
        given = [one for _, one in _leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
        # Before the call, which may write to them.
        reads, versions = [*map(self._name_of, given)], [*map(private.version_of, given)]
        result = function(*args, **kwargs)
        if name in _LEFT_OUT:
            return result
        if "dropout" in name and given and result is given[0]:
            # It does nothing outside training, and yet inductor's patterns look for it.
            result = result.view_as(result)
        if name in _OF_THE_SIZE and self._loaded.spec.dynamic and given:
            return _symbolic(result, spelled_call(function, args, kwargs, self._spell))
        now = zip(reads, versions, map(private.version_of, given), strict=True)
        writes = [read for read, before, after in now if before != after]
        made = [
            (path, one)
            for path, one in _leaves(result)
            if isinstance(one, torch.Tensor) and not any(one is old for old in given)
        ]
        is_number = name == "item" and type(result) in (int, float)
        if not (made or writes or is_number or name == "requires_grad_"):
            return result
        try:
            code = spelled_call(function, args, kwargs, self._spell)
        except Unwritable:
            code = ""
        makes = [self._new_name(one) for _, one in made]
        if is_number:
            rounded = result if isinstance(result, int) else float(f"{result:.2g}")
            self._numbers[number := self._next_name()] = f"({self.sources.spell(rounded)})"
            made, makes, result = [("", result)], [number], remembering(result, f"${number}")
        statement = Statement(name, code, reads, makes, writes, self._within, self._context())
        self._statements.append(_assigning(statement, [path for path, _ in made]))
        return result

    def _enter(self, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling():
            return
        path, whole = self._paths[module], None
        self._calls[path] += 1
        self._path_of_call[call := call_name(path, self._calls[path])] = path
        self._is_paused = True
        with suppress(*UNREADABLE):
            if (maker := self._makers.get(module)) and not _is_transforming():
                self._drawn[name := self._next_name()] = Drawn("module", maker)
                code = f"${name}({spelled_arguments(args, kwargs, self._spell_any)})"
                whole = Statement(type(module).__name__, code, context=self._context())
        self._is_paused = False
        self._under_way.append((call, whole))
        # So that even a call with no operator of its own has a place in the listing.
        self._statements.append(Statement("", "", within=self._within))

    def _leave(self, module: torch.nn.Module, args: Any, output: Any) -> None:
        if torch.compiler.is_compiling():
            return
        call, whole = self._under_way.pop()
        if whole is None:
            return
        self._is_paused, made = True, dict[str, str]()
        for path, one in _leaves(output):
            if isinstance(one, torch.Tensor):
                is_new = self._name_of(one) not in (*made.values(), *_NAME.findall(whole.code))
                made[path] = self._name_of(one) if is_new else self._new_name(one)
            elif isinstance(one, int | float):
                made[path] = self._next_name()
        self._is_paused = False
        self._whole_calls[call] = _assigning(replace(whole, makes=[*made.values()]), [*made])

    @property
    def _within(self) -> list[str]:
        return [call for call, _ in self._under_way]

    def _spell(self, value: Any) -> str:
        if not (isinstance(value, torch.Tensor) and self._name_of(value) in self._drawn):
            raise Unwritable
        return f"${self._name_of(value)}"

    def _spell_any(self, value: Any) -> str:
        is_tensor = isinstance(value, torch.Tensor)
        return self._spell(value) if is_tensor else self.sources.spell_other(value)

    def _name_of(self, tensor: torch.Tensor) -> str:
        if tensor not in self._names:
            role = "buffer" if id(tensor) in self._held else "input"
            self._new_name(tensor, "parameter" if isinstance(tensor, torch.nn.Parameter) else role)
        name: str = self._names[tensor]
        return name

    def _new_name(self, tensor: torch.Tensor, role: str = "input") -> str:
        name = self._names[tensor] = self._next_name()
        if is_plain(tensor):
            self._drawn[name] = drawn_like(tensor, role)
        return name

    def _next_name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _contexts(self) -> list[str]:
        device = self._loaded.spec.device
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        return [
            "torch.enable_grad()" if torch.is_grad_enabled() else "torch.no_grad()",
            f"torch.autocast({device!r}, {dtype or 'enabled=False'})",
        ]

    def _context(self) -> str:
        return ", ".join(one for one in self._contexts() if one not in self._usual)


@private.or_none
def _is_transforming() -> bool:
    """Under `vmap` and its like, a tensor is not what it seems, and its values cannot be read."""
    return private.TRANSFORM_UNDER_WAY.get()() is not None


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields what a result holds, each with the indexes and attributes that lead to it."""
    if isinstance(value, tuple | list | Mapping):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{path}[{key!r}]")
    elif is_dataclass(value):
        for one in fields(value):
            yield from _leaves(getattr(value, one.name), f"{path}.{one.name}")
    else:
        yield path, value


def _assigning(statement: Statement, paths: list[str]) -> Statement:
    """Has its code give each of its results a name. The reads of its code are added."""
    code, names = statement.code, [f"${name}" for name in statement.makes]
    reads = [*dict.fromkeys(_NAME.findall(code) or statement.reads)]
    if code and len(paths) == 1:
        code = f"{names[0]} = {f'({code})' if paths[0] else code}{paths[0]}"
    elif code and paths:
        taken = ", ".join(f"result{path}" for path in paths)
        code = f"result = {code}\n{', '.join(names)} = {taken}"
    return replace(statement, code=code, reads=reads)


def _symbolic(size: Any, code: str) -> Any:
    if not isinstance(size, torch.Size):
        return remembering(size, code)
    return torch.Size([remembering(one, f"{code}[{k}]") for k, one in enumerate(size)])
