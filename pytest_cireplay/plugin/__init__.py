"""The pytest plugin: `pytest --ci-replay SOURCE`."""
