from estimates import estimate


def test_estimate():
    assert estimate("19.99", "5.49") == 25
