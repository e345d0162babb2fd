"""A country's ISO 3166-1 alpha-2 code in lower case, from its codes and names. Nothing is matched by likeness."""

import gettext
import re
import unicodedata
from collections.abc import Iterable
from functools import cache

import pycountry

_EVERYDAY = {
    "ae": "UAE, Emirates",
    "ag": "Antigua",
    "ax": "Aland",
    "ba": "Bosnia, Bosnia-Herzegovina",
    "bn": "Brunei",
    "bq": "Bonaire, Caribbean Netherlands",
    "cc": "Cocos Islands",
    "cd": "DRC, DR Congo, Congo DR, Democratic Republic of the Congo, Congo-Kinshasa, Congo Dem. Rep., Zaire",
    "cg": "Congo-Brazzaville, Congo Republic, Congo Rep.",
    "ch": "Helvetia",
    "ci": "Ivory Coast",
    "cn": "PRC, PR China, Mainland China, China Mainland",
    "cv": "Cape Verde",
    "eg": "Egypt Arab Rep.",
    "fk": "Falkland Islands, Falklands",
    "fm": "Micronesia, Micronesia Fed. Sts.",
    "fo": "Faeroe Islands",
    "gb": "UK, Great Britain, Britain, England, Scotland, Wales, Northern Ireland",
    "gr": "Hellas",
    "hk": "Hong Kong SAR, Hong Kong SAR China",
    "ie": "Republic of Ireland, Eire",
    "ir": "Iran Islamic Rep.",
    "kp": "DPRK, Korea North, Korea Dem. People's Rep.",
    "kr": "Korea, Korea South, Korea Rep.",
    "la": "Lao PDR",
    "mf": "Saint Martin",
    "mk": "Macedonia, FYROM",
    "mm": "Burma, Myanmar (Burma)",
    "mo": "Macau, Macao SAR, Macau SAR, Macao SAR China",
    "nl": "Holland",
    "pn": "Pitcairn Islands",
    "ps": "Palestine, Palestinian Territories, West Bank and Gaza",
    "ru": "Russia, Россия",
    "sa": "KSA",
    "sh": "Saint Helena",
    "sx": "Sint Maarten",
    "sz": "Swaziland",
    "tl": "East Timor",
    "tr": "Turkey, Republic of Turkey",
    "tt": "Trinidad",
    "us": "U.S., U.S.A., US of A",
    "va": "Vatican, Vatican City, Vatican City State, Holy See",
    "vc": "Saint Vincent",
    "ve": "Venezuela RB",
    "vi": "US Virgin Islands, United States Virgin Islands",
    "xk": "Kosovo, XK, XKX",  # ISO has no code for it; this is the one in general use
    "ye": "Yemen Rep.",
}
_LANGUAGES = "ar cs da de el es fi fr he hu it ja ko nb_NO nl pl pt pt_BR ro ru sv tr uk zh_CN zh_TW"
_FILLERS = {"the", "of", "and"}


def normalise(text: str) -> str | None:
    return _codes().get(text.lower()) or _names().get(key := _key(text)) or _foreign_names().get(key)


def _key(name: str) -> str:
    """A name's words in any order, so that "Korea, Republic of" is the "Republic of Korea"."""
    letters = (c for c in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(c))
    words = re.findall(r"\w+", re.sub(r"\bst\b\.?", "saint ", "".join(letters)).replace(".", ""))
    return " ".join(sorted(word for word in words if word not in _FILLERS))


def _iso(*fields: str) -> list[tuple[str, str]]:
    pairs = ((getattr(country, field, None), country.alpha_2) for country in pycountry.countries for field in fields)
    return [(value, code.lower()) for value, code in pairs if value]


@cache
def _codes() -> dict[str, str]:
    return {value.lower(): code for value, code in _iso("alpha_2", "alpha_3", "numeric")}


@cache
def _names() -> dict[str, str]:
    everyday = [(name, code) for code, names in _EVERYDAY.items() for name in names.split(",")]
    return _unambiguous([*_iso("name", "official_name", "common_name"), *everyday])


@cache
def _foreign_names() -> dict[str, str]:
    names = _iso("name", "official_name", "common_name")
    catalogs = [gettext.translation("iso3166-1", pycountry.LOCALES_DIR, [x], fallback=True) for x in _LANGUAGES.split()]
    return _unambiguous((catalog.gettext(name), code) for catalog in catalogs for name, code in names)


def _unambiguous(names: Iterable[tuple[str, str]]) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for name, code in names:
        found.setdefault(_key(name), set()).add(code)
    return {key: min(codes) for key, codes in found.items() if len(codes) == 1}
