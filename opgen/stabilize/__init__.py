"""Proposes equal forms of a formula, measures them, and keeps the cheapest accurate one."""

from opgen.stabilize.choice import Choice, Context
from opgen.stabilize.lock import merge_locks
from opgen.stabilize.stabilizer import Stabilizer, is_trivial

__all__ = ["Choice", "Context", "Stabilizer", "is_trivial", "merge_locks"]
