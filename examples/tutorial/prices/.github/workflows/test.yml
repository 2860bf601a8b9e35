name: Test
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    env:
      PIP_COMPILE: "0"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install pytest
      - run: pytest --tb=short
