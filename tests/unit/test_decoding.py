"""Bytes as text: what is recognised, what is guessed and said, and what `--encoding` settles."""

import pytest

from arno import Refused
from arno.documents import Reading, Unreadable
from arno.documents.decoding import Decoder
from support.lab import REPOSITORY

SAMPLES = REPOSITORY / "tests/fixtures/everyday-files"
ITALIAN = "Perché la città è chiusa"
DOS = "La città è più bella perché lunedì arriverà Niccolò."
RUSSIAN = "Наводнение повредило рукописи"


def decoded(data, chosen=None, declared=None):
    remarks = []
    return Decoder(chosen, remarks.append).text(data, declared), " ".join(remarks)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("chosen", [None, "windows-1251"])
def test_unicode_is_read_without_a_remark_whatever_is_chosen(encoding, chosen):
    assert decoded(f"{ITALIAN}\r\n".encode(encoding), chosen) == (f"{ITALIAN}\n", "")


@pytest.mark.parametrize(
    ("name", "words", "remark"),
    [
        ("annotate/one-bad-byte.csv", f"Sala a 20°C\n2,{ITALIAN}", "UTF-8, with stray bytes in line 2"),
        ("index/one-bad-byte.txt", "Müller", "UTF-8, with stray bytes in line 2"),
        ("annotate/mac-roman.csv", "Perché la città chiude?\n", "read as mac-roman"),
        ("annotate/legacy.csv", "Библиотека", "read as cp1251"),
        ("index/legacy.txt", "рукописи", "read as cp1251"),
    ],
)
def test_any_other_file_is_read_rightly_and_the_encoding_is_named(name, words, remark):
    text, said = decoded((SAMPLES / name).read_bytes())
    assert words in text
    assert remark in said


@pytest.mark.parametrize(
    "text", [ITALIAN, "Senilità", "5 µg", "20°C", "Müller", "1,€5", "plain\n" * 50_000 + "città"], ids=len
)
def test_a_few_accents_are_taken_for_western_ones(text):
    assert decoded(text.encode("cp1252"))[0] == text


@pytest.mark.parametrize(
    ("text", "encoding"), [("Czytelnia jest zamknięta w środę", "cp1250"), ("図書館は月曜日に閉まります", "cp932")]
)
def test_other_scripts_are_told_from_western_accents(text, encoding):
    assert decoded(text.encode(encoding))[0] == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_cut_character_costs_only_itself(encoding):
    text, remark = decoded(RUSSIAN.encode(encoding)[:-1])
    assert text == RUSSIAN[:-1] + "\N{REPLACEMENT CHARACTER}"
    assert "stray bytes in line 1" in remark


@pytest.mark.parametrize(("text", "encoding"), [(DOS, "cp850"), ("こんにちは", "iso-2022-jp"), (RUSSIAN, "utf-16-le")])
def test_a_chosen_or_declared_encoding_is_no_guess(text, encoding):
    assert decoded(text.encode(encoding), chosen=encoding) == (text, "")
    assert decoded(text.encode(encoding), declared=encoding, chosen="koi8-r") == (text, "")


def test_a_file_that_does_not_fit_the_chosen_encoding_is_refused_at_its_line():
    with pytest.raises(Unreadable, match="Line 2 is neither UTF-8 nor windows-1252"):
        decoded(b"a\n\x81\n", chosen="windows-1252")


@pytest.mark.parametrize("name", ["klingon", "base64", ""])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(Refused, match="Give a name such as"):
        Reading(encoding=name)


def test_the_choice_changes_the_keys_of_only_the_files_that_are_decoded():
    plain, chosen = Reading(), Reading(encoding="cp850")
    changed = {suffix for suffix in plain.suffixes if plain.affecting(suffix) != chosen.affecting(suffix)}
    assert {".txt", ".csv", ".html", ".srt", ".jsonl", ".zip", ".eml"} <= changed
    assert changed.isdisjoint({".pdf", ".png", ".xlsx", ".docx", ".mp3"})
    assert chosen.affecting_transcriptions(".png") != plain.affecting_transcriptions(".png") == []
    assert "encoding" not in plain.to_json()


@pytest.mark.parametrize(("text", "encoding"), [(RUSSIAN, "koi8-r"), (ITALIAN, "cp1252")])
def test_a_choice_that_garbles_another_file_of_the_folder_is_named(text, encoding):
    _, remark = decoded(text.encode(encoding), chosen="cp850")
    assert f"read as cp850, as --encoding says, though Arno would have guessed {encoding}" in remark


@pytest.mark.parametrize("chosen", ["cp850", "koi8-r", "shift-jis", "utf-16", "utf-7", "iso-2022-jp"])
@pytest.mark.parametrize("text", [ITALIAN, RUSSIAN, "1+1 is 2"])
def test_no_choice_changes_a_file_in_utf_8(text, chosen):
    assert decoded(text.encode(), chosen) == (text, "")


def test_a_file_from_dos_is_guessed():
    assert decoded(DOS.encode("cp850"))[0] == DOS
