"""Has Numba leave a note of each index into an array, for the simulator to check against its own axis."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ..ptx import IndexNote


@cache
def is_numbas(file: str) -> bool:
    """By the packages' real folders, since a user's may have the same names, and may be reached by a link."""
    folders = (Path(next(iter(import_module(name).__path__))) for name in ("numba", "numba.cuda"))
    return any(Path(file).resolve().is_relative_to(folder.resolve()) for folder in folders)


def lower_with_notes(lower_normally: Callable[[Any, Any], None], lowering: Any, statement: Any) -> None:
    """Stands in for the method by which Numba turns one statement of its own into LLVM's."""
    notes = list(_notes(lowering, statement))
    # Past the end of a vector, the access itself has the better words. In a matrix it may be in bounds.
    for note, index, size in notes:
        if note.dimensions > 1:
            _leave(lowering.builder, note, index, size)
    lower_normally(lowering, statement)
    for note, index, size in notes:
        if note.dimensions == 1:
            _leave(lowering.builder, note, index, size)


def _leave(builder: Any, note: IndexNote, index: Any, size: Any) -> None:
    from llvmlite import ir

    signature = ir.FunctionType(ir.VoidType(), [index.type, size.type])
    call = builder.asm(signature, note.as_comment("$0", "$1"), "l,l", [index, size], side_effect=True)
    # Or the optimiser would take the note to touch any array, and keep loads that a GPU's build does without.
    set.add(call.attributes, "inaccessiblememonly")


def _access(lowering: Any, statement: Any) -> tuple[Any, Any] | None:
    """The variables that hold the array and the index, if the statement has them."""
    value: Any = getattr(statement, "value", None)
    if type(statement).__name__ in ("SetItem", "StaticSetItem"):
        return statement.target, getattr(statement, "index_var", statement.index)
    if (op := getattr(value, "op", None)) in ("getitem", "static_getitem"):
        return value.value, value.index if op == "getitem" else value.index_var
    if op == "call" and len(value.args) > 2:
        function: Any = getattr(lowering.typeof(value.func.name), "typing_key", None)
        if getattr(function, "__qualname__", "").startswith("atomic.") and function.__name__ != "compare_and_swap":
            return value.args[0], value.args[1]
    return None


def _notes(lowering: Any, statement: Any) -> Iterator[tuple[IndexNote, Any, Any]]:
    from numba import types

    array, index = _access(lowering, statement) or (None, None)
    if array is None or index is None or is_numbas(statement.loc.filename):
        return
    array_type, index_type = lowering.typeof(array.name), lowering.typeof(index.name)
    if not isinstance(array_type, types.Array):
        return
    context, builder, is_tuple = lowering.context, lowering.builder, isinstance(index_type, types.BaseTuple)
    name = "an array" if array.is_temp else array.unversioned_name.partition(".")[0]
    for axis, kind in enumerate(index_type if is_tuple else [index_type]):
        if isinstance(kind, types.Integer):
            value = (
                builder.extract_value(lowering.loadvar(index.name), axis) if is_tuple else lowering.loadvar(index.name)
            )
            shape = context.make_array(array_type)(context, builder, lowering.loadvar(array.name)).shape
            rule = "python_constant" if _is_constant(lowering.func_ir, index, axis) else "python_variable"
            note = IndexNote(rule, name, axis, array_type.ndim)
            yield note, context.cast(builder, value, kind, types.int64), builder.extract_value(shape, axis)
        elif not isinstance(kind, types.SliceType):  # after None or ..., the indices no longer count the axes
            return


def _is_constant(function: Any, variable: Any, axis: int) -> bool:
    """Whether it is written as one, such as -1 or -RADIUS. What the optimiser makes of a loop does not count."""
    try:
        definition = function.get_definition(variable)
    except KeyError:  # it is assigned in several places
        return False
    if (op := getattr(definition, "op", None)) == "build_tuple":
        return _is_constant(function, definition.items[axis], 0)
    if op in ("unary", "binop"):
        return all(_is_constant(function, part, 0) for part in definition.list_vars())
    return type(definition).__name__ in ("Const", "Global", "FreeVar")
