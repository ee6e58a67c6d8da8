"""Proposes equal forms of a formula, measures them, and keeps the cheapest accurate one."""

from opgen.stabilize.choice import Choice, Context
from opgen.stabilize.stabilizer import Stabilizer, merge_locks

__all__ = ["Choice", "Context", "Stabilizer", "merge_locks"]
