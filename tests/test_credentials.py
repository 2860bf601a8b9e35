import pytest

from pytest_cireplay import credentials

TOKEN = "ghp_" + "a" * 36


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:secret@example.com/a@b", "https://***@example.com/a@b"),
        ("https://me:se@cret@example.com", "https://***@example.com"),
        ("https://git@corp:secret@example.com", "https://***@example.com"),
        ("git+ssh://git@example.com/a@main", "git+ssh://git@example.com/a@main"),
        (f"token {TOKEN}.", "token ***."),
    ],
)
def test_displayed_text_has_its_credentials_masked(text, shown):
    assert credentials.redact_data({"key": [text, 1]}) == {"key": [shown, 1]}


@pytest.mark.parametrize(
    ("remove", "left"),
    [
        (credentials.remove_logins, "https://a https://b postgres://c"),
        (credentials.remove_web_logins, "https://a https://b postgres://me:pw@c"),
        (credentials.remove_literal_logins, "https://a https://me:${PW}@b postgres://c"),
    ],
)
def test_usable_url_has_its_login_removed(remove, left):
    assert remove("https://me:pw@a https://me:${PW}@b postgres://me:pw@c") == left
