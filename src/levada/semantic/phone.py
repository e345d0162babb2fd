"""A telephone number in E.164, if its country's numbering plan has it."""

import re

import phonenumbers


def normalise(text: str) -> str | None:
    number, _, country = text.partition(";country=")
    if country:
        from levada.semantic import country_code

        country = (country_code.normalise(country) or "").upper()
    try:
        # Most countries dial 00 for the plus sign. No country is guessed for a number that has neither.
        parsed = phonenumbers.parse(number if country else re.sub(r"^\(?00", "+", number), country or None)
    except phonenumbers.NumberParseException:
        return None
    if not phonenumbers.is_valid_number(parsed):
        return normalise(number) if country and number.startswith("00") else None
    return phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.E164)
