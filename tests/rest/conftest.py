from api import api  # noqa: F401
