"""A learner's steps as Numba code on one number, with its state as NumPy arrays."""

import ast
import copy
from typing import Any

from fastproto.models.learners.steps.declared import GROWING, SIZES, STEPS
from fastproto.models.learners.steps.listing import Listing
from fastproto.models.learners.steps.memory import Location, Memory, extent_code, grows, size_code
from fastproto.models.learners.steps.reading import Steps
from fastproto.models.learners.steps.source import Routine
from fastproto.models.learners.steps.trees import expression, is_self

_LIBRARIES = {"math": "_math", "np": "_np", "fp": "_functions"}
_MAY_FAIL = (ast.Subscript, ast.Call, ast.Assert, ast.Raise, ast.AugAssign)
_OWN = {"fp.where": "_functions.choose", "fp.largest": "_np.float64"}  # where the name differs


def write_for_one_number(steps: Steps, memory: Memory) -> Listing:
    listing = Listing()
    for name, routine in steps.routines.items():
        _Writer(steps, memory, listing, routine).write(name)
    return listing


def _view(pointer: str, shape: Any) -> str:
    """The code for an array over some memory, as far as its axes have grown."""
    extents = [extent_code(axis) for axis in shape]
    if not grows(shape[1:]):
        return f"_carray(_address({pointer}), ({', '.join(extents)},))"
    whole = f"_carray(_address({pointer}), ({', '.join(size_code((x,)) for x in shape)},))"
    return f"{whole}[{', '.join(f':{x}' for x in extents)}]"


class _Writer(ast.NodeTransformer):
    def __init__(self, steps: Steps, memory: Memory, listing: Listing, routine: Routine) -> None:
        self.steps, self.memory, self.listing, self.routine = steps, memory, listing, routine
        self.arrays: dict[str, Location] = {}

    def write(self, name: str) -> None:
        routine, tree = self.routine, self.routine.tree
        body = [self.visit(statement) for statement in copy.deepcopy(tree.body)]
        arguments, opening = list(routine.arguments), []
        for i, role in enumerate(STEPS.get(name, ())):
            if axis := {"x": "feature", "evidence": "category"}.get(role):
                opening.append(
                    f"{arguments[i]} = {_view(f'_{role}', [self.steps.declared.size(axis)])}"
                )
                arguments[i] = f"_{role}"
        opening += [f"_{x} = _address(self.{x})" for x in ("own", "shared")]
        for key, place in self.arrays.items():
            pointer = f"_after(self.{place.memory}, {place.offset})"
            opening.append(f"_self_{key} = {_view(pointer, place.shape)}")
        self.listing.add(0, "@_inlined_with_arrays", routine, tree)
        self.listing.add(0, f"def _run_{name}({', '.join(['self', *arguments])}):", routine, tree)
        for line in opening:
            self.listing.add(1, line, routine, tree)
        self.block(body, 1)

    def block(self, body: list[Any], depth: int) -> None:
        """Each statement that may fail leaves its site first."""
        for statement in body:
            parts = [getattr(statement, x, []) for x in ("body", "orelse")]
            head = copy.copy(statement)
            if parts[0]:
                head.body, head.orelse = [ast.Pass()], []
            if any(isinstance(x, _MAY_FAIL) for x in ast.walk(head)):
                site = self.listing.site(self.routine, statement)
                self.listing.add(depth, f"_shared[0] = {site}", self.routine, statement)
            code = ast.unparse(ast.fix_missing_locations(head)).partition("\n")[0]
            self.listing.add(depth, code, self.routine, statement)
            self.block(parts[0], depth + 1)
            if parts[1]:
                self.listing.add(depth, "else:", self.routine, statement)
                self.block(parts[1], depth + 1)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if (name := is_self(node)) is None:
            if library := _LIBRARIES.get(getattr(node.value, "id", "")):
                return expression(_OWN.get(ast.unparse(node), f"{library}.{node.attr}"))
            self.generic_visit(node)
            return node
        if axis := {value: key for key, value in SIZES.items()}.get(name):
            return ast.Constant(self.steps.declared.size(axis))
        if (place := self.memory.places.get(name)) is None:
            return node if name in (*GROWING, *GROWING.values()) else expression(f"self.{name[1:]}")
        if not place.shape:
            return expression(f"_{place.memory}[{place.offset}]")
        self.arrays[name] = place
        return expression(f"_self_{name}" + "[:]" * isinstance(node.ctx, ast.Store))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = is_self(node.func) or getattr(node.func, "id", "")
        if name not in self.steps.routines:
            self.generic_visit(node)
            return node
        arguments = [self.visit(x) for x in node.args]
        return ast.Call(expression(f"_run_{name}"), [expression("self"), *arguments], [])
