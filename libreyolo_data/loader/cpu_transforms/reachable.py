"""Finding what a function refers to: its closure, the globals that it names, and what those hold."""

import contextlib
import dis
import functools
import inspect
import itertools
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

# A function may refer to a whole dataset or model, of which only so much is looked at.
_MAX_OBJECTS = 20_000
_MAX_ITEMS = 256  # of one list or dict
_PLAIN = (str, bytes, int, float, type(None))
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_OWN_PACKAGE = __name__.partition(".")[0]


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
