"""YAML and formula text to checked declarations, with source positions."""

from opgen.spec.loader import load_files, load_text
from opgen.spec.problems import error_at

__all__ = ["error_at", "load_files", "load_text"]
