"""Finding the generators that a user's function may draw from, seeding them, and giving them their state back."""

import contextlib
import dis
import functools
import inspect
import itertools
import random
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import cv2
import numpy as np

T = TypeVar("T")

_GLOBAL_GENERATORS = threading.RLock()  # all loaders of a process share them
_POLL = 0.05  # seconds between a waiting thread's looks at whether its pass has ended

# A function may refer to a whole dataset or model, of which only so much is looked at.
_MAX_OBJECTS = 20_000
_MAX_ITEMS = 256  # of one list or dict
_PLAIN = (str, bytes, int, float, type(None))
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_OWN_PACKAGE = __name__.partition(".")[0]


def generators_of(function: object) -> list[Any]:
    """Return the generators that `function` holds, such as those of a pipeline that a lambda calls."""
    kinds: list[type] = [random.Random, np.random.RandomState, np.random.Generator]
    if torch := sys.modules.get("torch"):
        kinds.append(torch.Generator)
    found = [value for value in reachable(function) if issubclass(type(value), tuple(kinds))]
    return [generator for generator in found if not isinstance(generator, random.SystemRandom)]


@contextlib.contextmanager
def seeded(held: Sequence[Any], seed: int) -> Iterator[None]:
    """Seed the global generators and those that a function has `held`, each differently, for one call."""
    opencv_seed, torch_seed, *seeds = np.random.SeedSequence(seed).generate_state(4 + len(held)).tolist()
    with _GLOBAL_GENERATORS, contextlib.ExitStack() as undo:
        cv2.setRNGSeed(opencv_seed >> 1)  # it takes a signed number, and has no way to read its state
        if torch := sys.modules.get("torch"):
            _seed(torch.default_generator, torch_seed, undo)
        for generator, own_seed in zip([random, np.random, *held], seeds):
            _seed(generator, own_seed, undo)
        yield


def _seed(generator: Any, seed: int, undo: contextlib.ExitStack) -> None:
    if generator is random or isinstance(generator, random.Random):
        undo.callback(generator.setstate, generator.getstate())
        generator.seed(seed)
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        undo.callback(generator.set_state, generator.get_state(legacy=False))
        generator.seed(seed)
    elif isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        undo.callback(setattr, bits, "state", bits.state)
        bits.state = type(bits)(seed).state
    else:
        undo.callback(generator.set_state, generator.get_state())
        generator.manual_seed(seed)


class Gate:
    """Lets threads call a user's function only while the caller waits for a batch.

    Threads share the global generators with the caller's loop. If both drew at once, each would get some of
    the other's numbers.
    """

    def __init__(self, is_cancelled: Callable[[], bool]) -> None:
        self._is_cancelled = is_cancelled
        self._open = threading.Event()
        self._in_use = threading.Lock()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until the gate is open, and keep the caller from going on for as long as this lasts."""
        while not self._is_cancelled():
            if not self._open.wait(_POLL):
                continue
            with self._in_use:
                if self._open.is_set():
                    yield
                    return
        raise CancelledError

    def over(self, items: Generator[T, None, None]) -> Generator[T, None, None]:
        """Yield `items`, with the gate open while each is waited for. None must not be among them."""
        with contextlib.closing(items):
            while (item := self._wait_for(items)) is not None:
                yield item
                del item  # so that its memory can serve the next

    def _wait_for(self, items: Iterator[T]) -> T | None:
        self._open.set()
        try:
            item = next(items, None)
        finally:
            self._open.clear()
        with self._in_use:  # a call that has begun gives the generators their state back first
            return item


def reachable(root: object) -> list[Any]:
    """Return `root` and what it refers to, nearest first. A pickled copy of it gives the same order."""
    found = [root]
    seen = {id(root)}
    for holder in found:  # the list grows while it is read
        if len(found) > _MAX_OBJECTS:
            break
        for value in _held_by(holder):
            if id(value) not in seen and not issubclass(type(value), _PLAIN):
                seen.add(id(value))
                found.append(value)
    return found


def users_modules(root: object) -> set[ModuleType]:
    """Return the modules, other than installed ones, of the functions and classes that `root` refers to."""
    modules = set()
    for value in reachable(root):
        if issubclass(type(value), FunctionType | type) and _is_users(value.__module__):
            modules.add(sys.modules.get(value.__module__))
    return {module for module in modules if module is not None}


def _held_by(holder: Any) -> Iterable[Any]:
    kind = type(holder)  # `isinstance` would wake a lazy proxy
    if kind is FunctionType:
        return _named_by(holder)
    if kind is MethodType:
        return holder.__self__, holder.__func__
    if kind is BuiltinMethodType:
        return (holder.__self__,)
    if issubclass(kind, functools.partial):
        return holder.func, holder.args, holder.keywords
    if issubclass(kind, dict):
        return list(itertools.islice(holder.values(), _MAX_ITEMS))
    if issubclass(kind, list | tuple):
        return holder[:_MAX_ITEMS]
    if issubclass(kind, ModuleType) or _is_own(kind.__module__):
        return ()
    if issubclass(kind, type):
        return [*holder.__bases__, *_attributes(holder)] if _is_users(holder.__module__) else ()
    return [kind, *_attributes(holder)]


def _attributes(holder: Any) -> list[Any]:
    """Return the attributes of an object or a class by name, since pickling may change their order."""
    names = set()
    with contextlib.suppress(AttributeError):
        names.update(object.__getattribute__(holder, "__dict__"))
    attributes = [inspect.getattr_static(holder, name, None) for name in sorted(names, key=str)]
    for name in getattr(type(holder), "__slots__", ()):
        with contextlib.suppress(AttributeError):
            attributes.append(object.__getattribute__(holder, name))
    return attributes


def _named_by(function: FunctionType) -> list[Any]:
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the variable has no value yet
            values.append(cell.cell_contents)
    if not _is_users(function.__module__):
        return values
    values += map(function.__globals__.get, _names(function.__code__, {"LOAD_GLOBAL"}))
    attributes = list(dict.fromkeys(_names(function.__code__, {"LOAD_ATTR", "LOAD_METHOD"})))
    for value in values:  # it grows, since `package.module.pipeline` leads through two modules
        if type(value) is ModuleType and _is_users(value.__name__):
            members = [vars(value).get(name) for name in attributes]
            values += [member for member in members if not any(member is each for each in values)]
    return values


def _names(code: CodeType, operations: set[str]) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in operations:
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # an inner function, or a comprehension
            yield from _names(constant, operations)


def _is_users(module: str | None) -> bool:
    """Return whether a module is a script, a notebook or a file of the user's, and not an installed one."""
    if module in (None, "__main__"):
        return True
    if _is_own(module) or module in sys.builtin_module_names:
        return False
    file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
    return not file.startswith(_LIBRARY_FOLDERS)


def _is_own(module: str | None) -> bool:
    return str(module).partition(".")[0] == _OWN_PACKAGE
