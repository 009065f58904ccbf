"""The rules of a well-formed program. Breaking one is a fault of the compiler, not of the user."""

from fastproto.compiler import ir
from fastproto.compiler.ir import Apply, Assign, Load, Loop, Program, Role, Type, Var
from fastproto.compiler.operations import operand_types

_READ_ONLY = (Role.INPUT, Role.PARAMETER, Role.CONSTANT)


def verify(program: Program) -> Program:
    """Return the program if it is well formed, and otherwise raise `AssertionError`."""
    for block in program.steps.values():
        defined = {x for x in program.symbols if isinstance(x, Var) and not x.id}
        for statement, path in ir.walk(block):
            loops = (x for *_, x in (*path, (statement,)) if isinstance(x, Loop))
            if problem := _problem(statement, defined, {x.counter for x in loops}):
                raise AssertionError(f"The compiler made {problem}.\n{statement.line}")
    return program


def _problem(statement: ir.Statement, defined: set[Var], counters: set[Var]) -> str | None:
    read = ir.expressions(statement)
    if isinstance(statement, Assign):
        target, read = statement.target, [statement.value, *statement.target.args]
        if target.type != statement.value.type:
            return "an assignment between two types"
        if target in counters or (isinstance(target, Load) and target.buffer.role in _READ_ONLY):
            return "an assignment to something read-only"
    elif statement.test.type != Type.BOOL:
        return "a test that is not boolean"
    if isinstance(statement, Loop) and {statement.start.type, statement.stop.type} != {Type.INT}:
        return "a loop whose bounds are not integers"
    for x in ir.nodes(*ir.expressions(statement)):
        types = [arg.type for arg in x.args]
        if isinstance(x, Apply) and operand_types(x.op, x.args) != (types, x.type):
            return f"an ill-typed {x.op}"
        if isinstance(x, Load) and types != [Type.INT] * len(x.buffer.shape):
            return f"an access to {x.buffer.name} without an integer for each axis"
    if unset := {x for x in ir.nodes(*read) if isinstance(x, Var)} - defined - counters:
        return f"a use of {unset.pop().name} before any assignment"
    if isinstance(statement, Assign) and isinstance(statement.target, Var):
        defined.add(statement.target)
    return None
