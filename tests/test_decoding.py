"""Detection of a saved file's encoding."""

import pytest

from pytest_cireplay.decoding import decode_file

ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
@pytest.mark.parametrize("text", ["", "1", "{}", "name: 测试 🐍\n", "\x1b[31mFAILED\x1b[0m\n"])
def test_each_encoding_is_detected(text, byte_order_mark, encoding):
    assert decode_file((byte_order_mark + text).encode(encoding)) == text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_truncated_character_is_replaced(encoding):
    assert decode_file("name: é".encode(encoding)[:-1]) == "name: \ufffd"
