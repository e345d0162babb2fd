"""Numbers from text, in the spellings people use. A value that the type cannot hold exactly becomes null."""

from contextlib import suppress
from decimal import Decimal, localcontext
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from levada.base.arrays import blank, content, matches, patch, where
from levada.types.reading import Reading

_GAP = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
_LONGEST = 400
_MINUS = "\N{MINUS SIGN}"
_PLAIN = r"(?:0|[1-9][0-9]*)"  # a leading zero or plus marks a code, such as a zip code or a phone number
_EXPONENT = r"(?:[eE][-+]?[0-9]{1,3})?"


def _unsigned(point: str, group: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{group}[0-9]{{3}})+|(?:{_GAP}[0-9]{{3}})+)"
    return rf"(?:(?:{_PLAIN}|{grouped})(?:{point}[0-9]+)?|{point}[0-9]+){_EXPONENT}"


def _signed(number: str) -> str:
    return rf"\s*(?:[-{_MINUS}]?{number}|\({number}\)|{number}-)\s*"


WITH_POINT = _signed(_unsigned(r"\.", ","))
WITH_COMMA = _signed(_unsigned(",", r"\."))
EITHER_WAY = _signed(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
NOT_FINITE = r"\s*(?i:nan|[-+]?inf(?:inity)?)\s*"
_ADDRESS = r"[0-9]{1,3}(?:\.[0-2][0-9]{2}){3}"
# These could as well be codes, so they are read only into a column that is known to hold numbers.
CODE = r"\s*(?:\([0-9]+\)|[0-9]+-|[0-9]+[eE][0-9]+)\s*"
# These count as numbers beside ones that leave no doubt.
DOUBTFUL = rf"{NOT_FINITE}|\s*(?:[0-9]+(?: [0-9]+)+|{_ADDRESS})\s*"


def parse_numbers(text: pa.Array, kind: pa.DataType, reading: Reading) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        if reading.decimal != "," and _all_plain(text, kind):
            return text.cast(kind)
    plain = _surely_fit(text, kind)
    if reading.decimal == ",":
        plain = pc.and_not(plain, pc.match_substring(text, "."))
    others = where(pc.invert(plain))
    values = blank(text, others).cast(kind)
    return patch(values, others, text, lambda rest: _exactly(respell(rest, reading), kind, reading))


def _all_plain(text: pa.Array, kind: pa.DataType) -> bool:
    """Whether Arrow's own parser is right for every value that it takes. This is far quicker than a pattern."""
    if kind not in (pa.int64(), pa.float64()) or content(text).translate(None, b"0123456789-."):
        return False
    if kind == pa.float64() and (
        (pc.max(pc.binary_length(text)).as_py() or 0) > 15 or pc.ends_with(text, ".").true_count
    ):
        return False
    zeros = text.filter(pc.or_(pc.starts_with(text, "0"), pc.starts_with(text, "-0")))
    return not len(zeros) or not matches(zeros, r"-?0(?:\..*)?").false_count


def _surely_fit(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """The values that are plainly spelled and too short to lose anything."""
    if is_.is_floating(kind):
        short = pc.less_equal(pc.binary_length(text), 15 if kind == pa.float64() else 6)
        return pc.and_(short, matches(text, r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"))
    if is_.is_decimal(kind):
        digits, fraction = kind.precision - kind.scale, rf"(?:\.[0-9]{{1,{kind.scale}}})?" if kind.scale else ""
    else:
        digits, fraction = len(str(2 ** (kind.bit_width - 1))) - 1, ""
    sign = "" if is_.is_unsigned_integer(kind) else "-?"
    widest = "|[1-8][0-9]{18}" if kind == pa.int64() else ""
    integer = rf"(?:0|{sign}(?:[1-9][0-9]{{0,{digits - 1}}}{widest}))" if digits else "0"
    return matches(text, integer + fraction)


def respell(text: pa.Array, reading: Reading) -> pa.Array:
    """Each number in the plain spelling, and null for the rest."""
    text = blank(text, where(pc.greater(pc.binary_length(text), _LONGEST)))
    if reading.strict:
        text = blank(text, where(matches(text, CODE)))
    if reading.asked:
        text = pc.replace_substring_regex(text, r"^\s*(?:\+|(-))?0*([0-9])", r"\1\2")
    point, comma = matches(text, WITH_POINT), matches(text, WITH_COMMA)
    if reading.decimal == ",":
        point = pc.and_not(point, comma)
    elif reading.decimal is None:
        unsettled = pc.and_(matches(text, EITHER_WAY), pc.match_substring(text, ","))
        point, comma = pc.and_not(point, unsettled), pc.and_not(comma, unsettled)
    with_comma = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    rest = pc.if_else(comma, with_comma, pc.if_else(matches(text, NOT_FINITE), text, None))
    number = pc.if_else(point, pc.replace_substring(text, ",", ""), rest)
    return patch(number, where(pc.invert(matches(number, r"-?[0-9.]+"))), number, _tidy)


def _tidy(number: pa.Array) -> pa.Array:
    number = pc.replace_substring_regex(number, rf"\s|{_GAP}|\)", "")
    return pc.replace_substring_regex(number, rf"^[({_MINUS}](.*)$|^(.*)-$", r"-\1\2")


def _exactly(number: pa.Array, kind: pa.DataType, reading: Reading) -> pa.Array:
    if is_.is_floating(kind):
        values = number.cast(kind)
        unsure = where(pc.invert(pc.or_(_surely_fit(number, kind), pc.equal(values.cast(pa.string()), number))))
        return patch(values, unsure, number, partial(_same_floats, kind=kind))
    if is_.is_integer(kind) and reading.strict:
        number = pc.if_else(matches(number, "-?[0-9]+"), number, None)
    number = pc.replace_substring_regex(number, r"\.0+$", "")
    unsure = where(pc.invert(_surely_fit(number, kind)))
    values = blank(number, unsure).cast(kind)
    return patch(values, unsure, number, lambda rest: pa.array([_fixed(n, kind) for n in rest.to_pylist()], kind))


def _same_floats(number: pa.Array, kind: pa.DataType) -> pa.Array:
    """A float holds a number if the float's shortest spelling is that number."""
    values = number.cast(kind)
    pairs = zip(number.to_pylist(), values.cast(pa.string()).to_pylist(), strict=True)
    return pc.if_else(pa.array([back == "nan" or Decimal(text) == Decimal(back) for text, back in pairs]), values, None)


def _fixed(text: str, kind: pa.DataType) -> Decimal | int | None:
    with localcontext(prec=1000):
        if not (number := Decimal(text)).is_finite():
            return None
        units = number.scaleb(kind.scale if is_.is_decimal(kind) else 0)
        if units != int(units):
            return None
        if is_.is_decimal(kind):
            return Decimal(int(units)).scaleb(-kind.scale) if abs(units) < 10**kind.precision else None
    low = -(2 ** (kind.bit_width - 1)) if is_.is_signed_integer(kind) else 0
    return int(units) if low <= units < low + 2**kind.bit_width else None


def decimal_for(number: pa.Array, scale: int = 0) -> pa.DataType:
    """The widest decimal type with just enough places for these plainly spelled numbers, as far as any has room."""
    with localcontext(prec=1000):
        for value in map(Decimal, number.drop_null().to_pylist()):
            places = -int(value.normalize().as_tuple().exponent) if value.is_finite() else 0
            if places > scale and max(value.adjusted() + 1, 0) + places <= 38:
                scale = places
    return pa.decimal128(38, scale)
