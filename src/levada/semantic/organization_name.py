"""A company's name in lower case, without its legal form."""

# ruff: noqa: RUF001

import re
import unicodedata

from cleanco.termdata import terms_by_country, terms_by_type


def _key(text: str) -> str:
    """A legal form, however it is dotted, spaced or accented."""
    return re.sub(r"[^\w&]", "", unicodedata.normalize("NFKD", text.lower()))


_LISTED = {_key(term) for terms in (*terms_by_type.values(), *terms_by_country.values()) for term in terms}
_MORE = """aktiebolag, aktiengesellschaft, & co kg, & co kgaa, & cie, et cie, and co, co kg, de cv, ggmbh, mbh, ug,
    haftungsbeschränkt, gesellschaft mit beschränkter haftung, limited liability company, limited partnership,
    limited liability partnership, public limited company, private limited, pvt, pty, sociedad anónima,
    société anonyme, jsc, pjsc, ojsc, cjsc, tbk, berhad, publ, ulc, pbc, na, sau, slu, oü, fze, fzco,
    fz-llc, wll, co ltd, corp ltd, зао, ао"""
_FORMS = _LISTED | set(map(_key, _MORE.split(",")))
# Most short forms are also words or initials ("Sky UK", "Day Spa"). They count only when spelled with dots.
_COMMON_PAIRS = "ab ag as bv co kg kk lp nv ou oy sa se sl ug ао"
_ALSO_WORDS = "ans cio coop dat ent etat fie private sad sal sem sep ses spa teo tov unlimited vat"
_DOTTED_ONLY = {form for form in _FORMS if len(form) < 3} - set(_COMMON_PAIRS.split()) | set(_ALSO_WORDS.split())

_PLACEHOLDERS = ("n/a", "#n/a")  # other words for nothing, such as "None", are some company's name
_LONGEST_FORM = 50  # characters
_EAST_ASIAN = r"株式会社|有限会社|合同会社|股份有限公司|有限责任公司|有限公司|주식회사|\(株\)|\(주\)"
_ATTACHED = re.compile(f"^(?:{_EAST_ASIAN}|(?:ооо|оао|зао|пао|ао) )|(?:{_EAST_ASIAN})$")
_WORD = re.compile(r"[^\s,]+")


def normalise(text: str) -> str | None:
    text = unicodedata.normalize("NFKC", re.sub("[®™©]", "", text)).replace("\u2019", "'")
    name = _trimmed(" ".join(re.sub(r"\bSpA\b", "S.p.A.", text).lower().split()))
    name = _trimmed(_ATTACHED.sub("", name)) or name
    while shorter := _without_form(name):
        name = shorter
    return name if any(map(str.isalnum, name)) and name not in _PLACEHOLDERS else None


def _without_form(name: str) -> str | None:
    """None unless the name ends in a form and is more than that, as "The Limited" is not."""
    for word in list(_WORD.finditer(name, max(0, len(name) - _LONGEST_FORM)))[1:]:
        ending = name[word.start() :]
        if (form := _key(ending)) in _FORMS and (form not in _DOTTED_ONLY or re.search(r"\w[./] ?\w", ending)):
            rest = _trimmed(name[: word.start()]).removesuffix(" &")
            return None if rest == "the" else rest
    return None


def _trimmed(name: str) -> str:
    return name.strip(' ,;:!-"\u2013\u201c\u201d«»').rstrip(". ")
