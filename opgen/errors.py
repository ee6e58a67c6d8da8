"""The error that users catch. It lives apart so that importing it loads no compiler stage."""

from __future__ import annotations


class SpecError(ValueError):
    """A spec cannot be compiled. The message starts with `file:line:column:`."""
