"""Semantic types: text with one normal form. Each is a module whose `normalise` gives it, or None for invalid text."""

from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module

import pyarrow as pa

from levada.base import sql, usersql
from levada.base.arrays import whole

NAMES = ("organization_name", "domain", "country_code", "email", "phone", "postal_address", "url")

_LONGEST = 8192  # characters; web servers refuse a longer URL, and the other types are far shorter
_REMEMBERED = 200_000  # values of each type, so that one seen in an earlier chunk is not worked out again
# Spreadsheets and web pages leave these marks around what is copied from them.
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff"))
_AS_TEXT = "case when typeof({0}) = 'JSON' then {0}::json ->> '$' else {0}::varchar end"


def normalise(name: str, text: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Each value in its normal form, or null."""
    distinct, one = whole(text).dictionary_encode(), _normaliser(name)
    return pa.array(map(one, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices)


@cache
def _normaliser(name: str) -> Callable[[str], str | None]:
    one = import_module(f"{__name__}.{name}").normalise

    @lru_cache(_REMEMBERED)
    def remembered(text: str) -> str | None:
        return one((text if text.isascii() else text.translate(_INVISIBLE)).strip())  # type: ignore[no-any-return]

    return lambda text: None if len(text) > _LONGEST else remembered(text)


def _define(name: str) -> None:
    parameters, text = "v", _AS_TEXT.format("v")
    given = text
    if name == "phone":  # the country travels inside the text, so that each pair is one distinct value
        parameters, given = "v, country := null", f"{text} || coalesce(';country=' || {_AS_TEXT.format('country')}, '')"
    refusal = sql.refusal(f"{text} || ' is not a valid {name}'")
    sql.define(name, parameters, f"if({text} is null, null, coalesce(_{name}({given}), {refusal}))", _normaliser(name))


usersql.ON_FIRST_USE.update(dict.fromkeys(NAMES, _define))
