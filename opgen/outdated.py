"""Explains the failed import of something that generated code names, and that has since moved.

A generated file imports from opgen before it can state the interface that it needs.
"""

from __future__ import annotations

_USED_BY_GENERATED_CODE = ("opgen.runtime.", "opgen.testing.")


class Finder:
    """Last on `sys.meta_path`, so it is asked only for what no other finder has."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith(_USED_BY_GENERATED_CODE):
            # With `name=`, `from package import name` would replace the message with its own.
            raise ModuleNotFoundError(
                f"This version of opgen has no {name}. "
                "If another version generated the code that imports it, run `opgen build`."
            )
