"""Parses the kinds of input that many actions share."""


def is_true(value: str | None) -> bool:
    """Read a boolean input as the actions' toolkit does."""
    return (value or "").strip().lower() == "true"


def to_version_specifier(version: str | None) -> str:
    """Return a tool's `version` input as a version specifier, which is empty for the latest."""
    version = (version or "").strip().removeprefix("v")
    if version.lower() in ("", "latest", "head", "main"):
        return ""
    if not version[0].isdigit():
        return ",".join(version.replace(",", " ").split())
    parts = version.removesuffix(".x").split(".")
    if len(parts) < 3:
        parts.append("*")
    return "==" + ".".join(parts)
