"""Names as written, and the Python identifiers that they become."""

from __future__ import annotations

import keyword

from opgen.spec import limits
from opgen.spec.document import Scalar
from opgen.spec.tokens import has_superscript, normal_form

# An op's call, `vjp` and `jvp` have these arguments of their own.
_CALL_WORDS = frozenset(
    ["out", "wrt", "rng", "keepdims", "train", "self", "primals", "tangents", "cotangents"]
)
_ARGUMENT_ROLES = ("input", "param", "draw")


def identifier(key: Scalar, role: str) -> str:
    """The name as formulas spell it."""
    name = normal_form(key.text)
    if not name.isidentifier() or name.startswith("_"):
        advice = "A name starts with a letter, and has only letters, digits and underscores."
        raise key.problem(f"`{key.text}` is not a valid {role} name", advice)
    if len(name) > limits.NAME_LENGTH:
        raise key.problem(f"the name is too long: the limit is {limits.NAME_LENGTH} characters")
    if name in ("True", "False", "None", "not"):
        raise key.problem(f"`{name}` has a meaning in formulas, and cannot be a name")
    return name


def python_name(name: str, role: str) -> str:
    taken = keyword.iskeyword(name) or (role in _ARGUMENT_ROLES and name in _CALL_WORDS)
    return f"{name}_" if taken else name


class Names:
    """Everything that one op declares. All roles share one namespace."""

    def __init__(self) -> None:
        self.roles: dict[str, str] = {}
        """The role of each Python name."""
        self.with_superscripts: set[str] = set()
        """Those that were declared as, say, `σ²`."""
        self._written: dict[str, str] = {}
        self._spellings: dict[str, str] = {}

    def declare(self, key: Scalar, role: str, as_written: bool = False) -> str:
        written = identifier(key, role)
        name = written if as_written else python_name(written, role)
        claimed = [written, name, *([f"return_{name}"] if role == "draw" else [])]
        for spelling in claimed:
            if spelling in self._spellings:
                other = self._spellings[spelling]
                owner = f"the {self.roles[other]} `{self._written[other]}`"
                message = f"the {role} `{written}` collides with {owner}: both need `{spelling}`"
                if written == self._written[other]:
                    message = f"the {role} `{written}` has the same name as {owner}"
                raise key.problem(message, "Rename one of them.")
        self._spellings |= dict.fromkeys(claimed, name)
        self.roles[name], self._written[name] = role, written
        if has_superscript(key.text):
            self.with_superscripts.add(written)
        return name

    def resolve(self, written: str) -> str | None:
        name = self._spellings.get(normal_form(written))
        return name if name in (normal_form(written), f"{normal_form(written)}_") else None

    def is_free(self, name: str) -> bool:
        return name not in self._spellings and f"return_{name}" not in self._spellings
