"""Derivatives, graph to graph, so that orders compose."""

from opgen.derive.forward import NotLinear
from opgen.derive.functions import Function, Value, derivative, function_of

__all__ = ["Function", "NotLinear", "Value", "derivative", "function_of"]
