"""Levada: declarative data pipelines, exactly once, with every row accounted for.

summary = levada.load("orders.yaml").run()
"""

from importlib import import_module
from typing import TYPE_CHECKING

from levada.base.errors import Failure, Invalid, LevadaError
from levada.base.version import VERSION

if TYPE_CHECKING:
    from levada.pipeline import Pipeline, Result, RowsRejected, RunFailed, Summary, load

__version__ = VERSION
__all__ = ["Failure", "Invalid", "LevadaError", "Pipeline", "Result", "RowsRejected", "RunFailed", "Summary", "load"]


def __getattr__(name: str) -> object:
    # The engine loads on first use, so that `levada --help` does not pay for it.
    if name in __all__:
        return getattr(import_module("levada.pipeline"), name)
    raise AttributeError(f"module 'levada' has no attribute {name!r}")
