"""A file reads the same in each encoding that the manual promises."""

import codecs

import pytest

from roost.common.errors import InvalidInput
from roost.common.files.text import decode_text

SAVED = {
    "UTF-8": lambda text: text.encode(),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
}


@pytest.mark.parametrize("encoding", SAVED)
@pytest.mark.parametrize(
    "text", ["[db]\npassword=xSãoay\n", "[DEFAULT]\nhost = €a\n", "€", "zone: Zürich\n" * 9999], ids=len
)
def test_short_and_long_files_keep_every_character(text, encoding):
    assert decode_text(SAVED[encoding](text), "a.conf") == text


def test_a_binary_file_is_refused():
    with pytest.raises(InvalidInput, match=r"a\.xlsx is not a text file"):
        decode_text(b"PK\x03\x04\x14\x00\x06\x00", "a.xlsx")


def test_a_stray_byte_in_a_comment_changes_no_other_letter():
    assert decode_text(b"a=1 # caf\xe9 \x81\npw=s\xe9cret\n", "a.conf").endswith("pw=sécret\n")
