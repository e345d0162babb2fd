"""The registrable domain of a host, a web address or an email address."""

from publicsuffixlist import PublicSuffixList

from levada.semantic.url import split

_SUFFIXES = PublicSuffixList(accept_unknown=False)  # the copy that the package carries; nothing is downloaded


def normalise(text: str) -> str | None:
    found = split(text.removeprefix("*."))
    return found and _SUFFIXES.privatesuffix(found[1])
