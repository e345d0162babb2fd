"""Gives a column one name, however files spell it."""

import re
from collections.abc import Iterable

from levada.base.arrays import distinct_names
from levada.kit.rows import AT


def loosely(name: str) -> str:
    """Without case and word separators. Those between digits count: q1_1 is not q11."""
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d])", "", name).lower()


class Naming:
    def __init__(self, known: Iterable[str]) -> None:
        self._exact = {name.lower(): name for name in (*known, AT)}
        self._loose = {loosely(name): name for name in self._exact.values()}
        self._adopted: dict[tuple[str, ...], list[str]] = {}

    def adopt(self, names: Iterable[str]) -> list[str]:
        """A file's names as each was first spelled: `Order Id` joins a known `order_id`."""
        if (names := tuple(names)) not in self._adopted:
            present, adopted = {name.lower() for name in names}, []
            for name in distinct_names([AT, *(name or "column" for name in names)])[1:]:
                known = self._loose.get(loosely(name), name)
                if name.lower() not in self._exact and known.lower() not in present:
                    present.add((name := known).lower())
                adopted.append(self._exact.setdefault(name.lower(), name))
                self._loose.setdefault(loosely(name), adopted[-1])
            self._adopted[names] = adopted
        return self._adopted[names]
