import subprocess
import sys

import pyarrow as pa
import pycountry
import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import counts

import levada
from levada import semantic
from levada.semantic import country_code, email

SPELLINGS = {
    "organization_name": {
        "Alphabet Inc.": "alphabet",
        "Amazon.com, Inc.": "amazon.com",
        "Samsung Electronics Co.,Ltd.": "samsung electronics",
        "Tiffany & Co.": "tiffany",
        "Eli Lilly and Company": "eli lilly",
        "Johnson & Johnson": "johnson & johnson",
        "AT&T INC": "at&t",
        "Müller GmbH & Co. KG": "müller",
        "Nestlé S.A.": "nestlé",
        "SAP SE": "sap",
        "Eni SpA": "eni",
        "ENEL S.P.A.": "enel",
        "Lotus Day Spa": "lotus day spa",
        "Sky UK Limited": "sky uk",
        "Novo Nordisk A/S": "novo nordisk",
        "Volvo AB (publ)": "volvo",
        "Grupo Bimbo, S.A.B. de C.V.": "grupo bimbo",
        "Atlassian Pty Ltd": "atlassian",
        "Zoho Corporation Pvt. Ltd.": "zoho",
        "Sasol (Pty) Ltd": "sasol",
        "Citibank, N.A.": "citibank",
        "Allegro sp. z o.o.": "allegro",
        "Yahoo!® Inc.": "yahoo",
        "McDonald’s Corp": "mcdonald's",
        "The Limited, Inc.": "the limited",
        "SAS Institute Inc.": "sas institute",
        "SAS AB": "sas",
        "Cisco": "cisco",
        "Vitamin A B C": "vitamin a b c",
        "トヨタ自動車株式会社": "トヨタ自動車",
        "ООО «Ромашка»": "ромашка",
        "3M Co": "3m",
        "--": None,
    },
    "domain": {
        "HTTPS://ann:pw@WWW.Example.COM.:8443/a?b#c": "example.com",
        "shop.example.com.au/a b": "example.com.au",
        "//cdn.example.org/x.js": "example.org",
        "ann@mail.example.de": "example.de",
        "*.example.com": "example.com",
        "docs.team.github.io": "team.github.io",
        "www.MÜNCHEN.de": "münchen.de",
        "www.xn--mnchen-3ya.de": "xn--mnchen-3ya.de",
        "www.食狮.公司.cn": "食狮.公司.cn",
        "a.b.c.kobe.jp": "b.c.kobe.jp",
        "www.city.kobe.jp": "city.kobe.jp",
        "\u200bexample.com\u00a0": "example.com",
        **dict.fromkeys(["co.uk", "localhost", "192.0.2.7", "http://[2001:db8::1]/", "report.docx", "a..com"]),
        **dict.fromkeys([".example.com", "exa mple.com", "-a.com", "a.com,b.com", "a.com:x", "a.com\\@b.com"]),
    },
    "country_code": {
        **dict.fromkeys(["U.S.A.", "u.s.", "the United States", "840", "Estados Unidos", "États-Unis"], "us"),
        **dict.fromkeys(["U.K.", "GBR", "Great Britain", "Scotland"], "gb"),
        **dict.fromkeys(["Côte d’Ivoire", "cote d'ivoire", "Ivory Coast"], "ci"),
        **dict.fromkeys(["South Korea", "Korea, Republic of", "Korea (the Republic of)", "Korea, Rep."], "kr"),
        **dict.fromkeys(["Congo, The Democratic Republic of the", "DR Congo", "Congo (Kinshasa)"], "cd"),
        "Congo": "cg",
        "Russia": "ru",
        "Turkey": "tr",
        "Türkiye": "tr",
        "Czech Republic": "cz",
        "Vietnam": "vn",
        "St. Kitts & Nevis": "kn",
        "Guinea": "gn",
        "Guinea Bissau": "gw",
        "Dominica": "dm",
        "Nigeria": "ng",
        "Deutschland": "de",
        "España": "es",
        "Sverige": "se",
        "日本": "jp",
        "Kosovo": "xk",
        "NO": "no",
        "AND": "ad",
        "ST": "st",
        "Gambia, The": "gm",
        "U.S. Virgin Islands": "vi",
        "Taiwan": "tw",
        **dict.fromkeys(["N/A", "n.a.", "nan", "Europe", "EU", "ZZ", "Virgin Islands", "Austrlia", "the", "44"]),
    },
    "email": {
        "Ann.Lee+News@Mail.Example.COM": "ann.lee+news@mail.example.com",
        "Lee, Ann <Ann@example.com>": "ann@example.com",
        "mailto:o'brien@example.ie": "o'brien@example.ie",
        "JÖRG@Bücher.de": "jörg@bücher.de",
        "ann@xn--bcher-kva.de": "ann@xn--bcher-kva.de",
        **dict.fromkeys(["ann", "ann@example", "a..b@example.com", "a b@example.com", "a@example.com; b@example.com"]),
    },
    "phone": {
        "+1 (415) 555-2671": "+14155552671",
        "\u202a+1.415.555.2671\u202c ext. 12": "+14155552671",
        "+44 (0)20 7946 0958": "+442079460958",
        "0049 30 901820": "+4930901820",
        "tel:+39-02-1234-5678": "+390212345678",
        **dict.fromkeys(["415 555 2671", "+1 415 555", "+999 1234567", "call me"]),
    },
    "postal_address": {
        "  221B  Baker St\r\nLondon ,NW1 6XE,, ": "221B Baker St, London, NW1 6XE",
        "1\tQuay St\0\0": "1 Quay St",
        "東京都千代田区1-1": "東京都千代田区1-1",
        **dict.fromkeys(["N/A", ", ,", "-"]),
    },
    "url": {
        "HTTP://Example.COM:80/A/b?Q=1#Top": "http://example.com/A/b?Q=1#Top",
        "www.example.com": "https://www.example.com/",
        "example.com:8443/a b": "https://example.com:8443/a%20b",
        "http://[2001:DB8::1]:81/x": "http://[2001:db8::1]:81/x",
        **dict.fromkeys(["hello", "3.14", "ann@example.com", "javascript:alert(1)", "file:///a", "http://", "a b.com"]),
    },
}


def through(step, **columns):
    return levada.Pipeline(steps=[step]).process(pa.table(columns))


@pytest.mark.parametrize("kind", SPELLINGS)
def test_spellings_in_cast_and_in_sql(kind):
    cases = SPELLINGS[kind] | {None: None, " ": None, "a" * 9000: None}
    for step in ({"cast": {"v": kind}}, {"derive": {"v": f"{kind}(v)"}}, {"derive": {"v": f"{kind}(to_json(v))"}}):
        output = through(step | {"on_error": "set_null"}, v=list(cases)).output
        assert dict(zip(cases, output["v"].to_pylist(), strict=True)) == cases


@pytest.mark.parametrize("kind", SPELLINGS)
@given(data=st.data())
def test_a_normal_form_stays_as_it_is(kind, data):
    pieces = st.sampled_from([*SPELLINGS[kind], *" ./:@,&"]) | st.text(max_size=3)
    once = semantic.normalise(kind, pa.array(["".join(data.draw(st.lists(pieces, min_size=1, max_size=3)))]))
    assert semantic.normalise(kind, once) == once


@given(st.from_regex(email._PLAIN, fullmatch=True))
def test_the_quick_check_of_an_email_agrees_with_the_full_one(address):
    assert email.normalise(address) == email.checked(address)


def test_every_iso_code_and_name_is_known():
    for country in pycountry.countries:
        spellings = [country.alpha_2, country.alpha_3, country.name, getattr(country, "official_name", country.name)]
        assert set(map(country_code.normalise, spellings)) == {country.alpha_2.lower()}


def test_an_invalid_value_rejects_its_row_and_null_does_not():
    sites = ["www.example.com", "nonsense", None]
    result = through({"cast": {"site": "domain"}}, site=sites)
    assert result.output["site"].to_pylist() == ["example.com", None]
    assert result.rejects["reason"].to_pylist() == ["`site` is not a valid domain"]
    result = through({"derive": {"site": "DOMAIN(site)"}}, site=sites)
    assert result.rejects["reason"].to_pylist() == ["cannot compute `DOMAIN(site)`: nonsense is not a valid domain"]


def test_a_query_fails_on_an_invalid_value_unless_it_tries():
    mails = ["A@example.com", "a@EXAMPLE.com", "b@"]
    query = "select count(distinct {}) as n from input"
    assert through({"sql": query.format("try(email(email))")}, email=mails).output["n"].to_pylist() == [1]
    with pytest.raises(Exception, match=r"b@ is not a valid email$"):
        through({"sql": query.format("email(email)")}, email=mails)


def test_a_phone_number_without_its_prefix_takes_a_country():
    numbers, countries = (
        ["070-123 45 67", "0044 20 7946 0958", "+46701234567", "0701234567"],
        ["Sweden", "US", "?", None],
    )
    result = through({"derive": {"n": "phone(n, c)"}, "on_error": "set_null"}, n=numbers, c=countries)
    assert result.output["n"].to_pylist() == ["+46701234567", "+442079460958", "+46701234567", None]


def test_a_source_column_is_read_as_text(project):
    project.pipeline(files={"columns": {"tel": "phone", "land": "country_code"}})
    project.write("inbox/a.csv", "id,tel,land\n1,+46701234567,036\n2,004930901820,040\n3,12,840\n")
    assert counts(project.run()) == {"read": 3, "written": 2, "rejected": 1}
    assert [(row["tel"], row["land"]) for row in project.rows()] == [("+46701234567", "au"), ("+4930901820", "at")]
    assert project.column("reason", "out_rejects") == ["`tel` is not a valid phone"]


def test_a_misspelled_type_gets_a_suggestion():
    with pytest.raises(levada.Invalid, match="did you mean `organization_name`"):
        levada.Pipeline(steps=[{"cast": {"v": "organisation_name"}}])


def test_a_value_is_worked_out_once_and_only_its_library_is_loaded():
    script = """
import sys, levada, pyarrow as pa
from levada.semantic import postal_address
seen = []
postal_address.normalise = lambda text: seen.append(text) or text
steps = [{"cast": {"v": "postal_address"}}, {"derive": {"w": "postal_address(v)"}}]
levada.Pipeline(steps=steps[:1]).apply(pa.table({"v": ["a", "b"]}))
levada.Pipeline(steps=steps).apply(pa.table({"v": ["a", "b"] * 100_000}))
print(seen, {"pycountry", "phonenumbers", "cleanco", "publicsuffixlist", "email_validator"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['a', 'b'] set()\n"


def test_a_subquery_gives_each_row_its_own_value():
    step = {"derive": {"twice": "(select max(x) * 2 from (select n as x) where x % 3 > 0)"}}
    output = through(step, n=range(50_000)).output
    assert output["twice"].to_pylist() == [n * 2 if n % 3 else None for n in range(50_000)]


@pytest.mark.parametrize("kind", ["organization_name", "postal_address"])
def test_a_spreadsheets_word_for_nothing_is_invalid(kind):
    assert semantic.normalise(kind, pa.array(["N/A", "#N/A"])).null_count == 2
