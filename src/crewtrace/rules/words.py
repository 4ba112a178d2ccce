"""Finds where words begin and end, in scripts with spaces between them and in those without."""

from __future__ import annotations

from crewtrace.store.sql_text import literal

# Han, hiragana and Yi. Word processors count each of these as a word.
_IDEOGRAPHS = (
    "\u3005-\u3007\u3041-\u309f\u3400-\u4dbf\u4e00-\u9fff\ua000-\ua48c\uf900-\ufaff"
    "\U00020000-\U0003ffff"
)
_KATAKANA = "\u30a1-\u30fa\u30fc-\u30ff\uff66-\uff9f"
# Thai, Lao, Myanmar, Khmer, the Tai scripts, Balinese and Javanese.
_SOUTHEAST_ASIAN = (
    "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ecd\u0edc-\u0edf\u1000-\u103f\u1050-\u108f\u1780-\u17d3"
    "\u1950-\u19c9\u1a20-\u1a7c\u1b00-\u1b4b\ua980-\ua9c0"
)
_TIBETAN = "\u0f40-\u0fbc"
UNSPACED = _IDEOGRAPHS + _KATAKANA + _SOUTHEAST_ASIAN
# A word has a letter or digit in it, so Markdown's # and - are not words.
_COUNTED = (
    f"[{_IDEOGRAPHS}]|[{_KATAKANA}]{{1,8}}|[{_SOUTHEAST_ASIAN}]{{1,4}}|[{_TIBETAN}]+"
    f"|[\\pL\\pN][^\\s\u1361{UNSPACED}{_TIBETAN}]*"
)
_IN_JSON = '"[^"]*"|[,:]'
_AROUND_ITEMS = r"""["'\]}][,:]|[,:]["'\[{]"""  # for JSON in other text, and Python's

# Spaces, punctuation and symbols. RE2 takes milliseconds to compile \pL, at each use by the guard.
_BETWEEN_WORDS = (
    "\\x00-/:-@\\[-^`{-\u00a9\u00ab-\u00b1\u00b4\u00b6-\u00b8\u00bb\u00bf\u00d7\u00f7\u055a-\u055f"
    "\u0589\u05be\u060c\u061b\u061f\u066a\u06d4\u0964\u0965\u0e3f\u0f04-\u0f14\u104a\u104b"
    "\u1361-\u1368\u17d4-\u17db\u2000-\u206f\u20a0-\u20cf\u2103\u2116\u2122\u2190-\u2bff"
    "\u2e00-\u2e7f\u3000-\u3004\u3008-\u3020\u30fb\ufe10-\ufe6f\uff01-\uff0f\uff1a-\uff20"
    "\uff3b-\uff40\uff5b-\uff65\uffe0-\uffee\U0001f000-\U0001faff"
)
_WHOLE = rf"[{UNSPACED}]|(?:\d(?:\.\d)+|[^{_BETWEEN_WORDS}{UNSPACED}])+"
_EDGE, _OPENING, _JOINED = "\x01", "\x02", "\x03"
_ONE = f"{_OPENING}[^{_EDGE}]*{_EDGE}"  # a word of delimited text
_PAIR = f"{_OPENING}[^{_OPENING}]*{_ONE}"
_FIRST_WORDS = 40


def word_count(text: str) -> str:
    """Give SQL for the number of words. JSON has as many without its spaces as with them."""
    spaced = (
        rf"CASE WHEN json_valid({text}) THEN regexp_replace({text}, '{_IN_JSON}', '\0 ', 'g') "
        rf"ELSE regexp_replace({text}, {literal(_AROUND_ITEMS)}, ' ', 'g') END"
    )
    return f"coalesce(len(regexp_extract_all({spaced}, '{_COUNTED}')), 0)"


def delimited(text: str) -> str:
    """Give SQL that marks each word's ends. One such text contains another only as whole words."""
    marked = rf"regexp_replace({text}, '{_WHOLE}', '{_EDGE}{_OPENING}\0{_EDGE}', 'g')"
    # P-5 does not contain -5, and 100.00 contains 100.
    joined = rf"regexp_replace({marked}, '{_EDGE}[^\x00-\x20]', '\0{_JOINED}', 'g')"
    return rf"regexp_replace({joined}, '\.0+{_EDGE}', '{_EDGE}\0', 'g')"


def terms(text: str) -> str:
    """Give SQL for a list of delimited text's words, its pairs of neighbouring words, and ''."""
    shifted = f"regexp_replace({text}, '{_OPENING}', '')"  # matches do not overlap
    searches = (text, _ONE), (text, _PAIR), (shifted, _PAIR)
    lists = ", ".join(f"regexp_extract_all({each}, '{pattern}')" for each, pattern in searches)
    return f"list_distinct(flatten([[''], {lists}]))"


def length_of(term: str) -> str:
    """Give SQL for the number of words in a term."""
    return f"(strlen({term}) - strlen(replace({term}, '{_OPENING}', '')))"


def as_phrase(term: str) -> str:
    """Give SQL for the delimited text that is this term and nothing else."""
    return f"'{_EDGE}' || {term}"


def opening(text: str) -> str:
    """Give SQL for the first words of delimited text."""
    return f"regexp_extract({text}, '^(?:[^{_OPENING}]*{_ONE}){{0,{_FIRST_WORDS}}}', 0)"
