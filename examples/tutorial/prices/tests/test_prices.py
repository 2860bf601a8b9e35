from prices import total


def test_nothing():
    assert total() == 0


def test_cents():
    assert str(total("19.99", "5.49")) == "25.48"
