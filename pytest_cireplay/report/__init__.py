"""Renders the model for the terminal, and as JSON, Markdown, HTML and JUnit XML."""
