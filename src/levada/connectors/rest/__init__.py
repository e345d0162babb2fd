"""JSON APIs over HTTP."""

from levada.connectors.rest.resource import RestResource

__all__ = ["RestResource"]
