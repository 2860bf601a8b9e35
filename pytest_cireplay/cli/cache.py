"""`cireplay cache`: list or prune what is cached."""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path

from pytest_cireplay.cli.common import add_json_flag, print_json, print_message
from pytest_cireplay.errors import UsageError
from pytest_cireplay.store import listing
from pytest_cireplay.store.entries import list_entries
from pytest_cireplay.store.layout import get_cache_root
from pytest_cireplay.store.prune import PruneResult, prune_cache
from pytest_cireplay.text import format_count, to_one_line

_DEFAULT_DAYS = 30
_SECONDS = {"": 86400, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_BYTES = {
    "": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12,
    "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12,
    "kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40,
}  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay cache`."""
    parser.add_argument("action", nargs="?", choices=("list", "prune"), default="list", help="default: list")
    add_json_flag(parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="show each entry")
    group = parser.add_argument_group(f"prune (default: --older-than {_DEFAULT_DAYS}d)")
    group.add_argument("--older-than", metavar="AGE", help="what was not used for this long: 12h, 7d, 2w")
    group.add_argument(
        "--max-size", metavar="SIZE", help="the least recently used, until it fits: 500MB, 20GB"
    )
    group.add_argument("--all", action="store_true", help="all that is not in use")
    group.add_argument("--dry-run", action="store_true", help="list the entries, and remove nothing")


def run(args: argparse.Namespace) -> int:
    """List or prune the cache."""
    action = _prune_cache if args.action == "prune" else _list_cache
    try:
        return action(get_cache_root(), args)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError(f"{error}. Check the permissions, or set CIREPLAY_CACHE_DIR.") from error


def _list_cache(cache: Path, args: argparse.Namespace) -> int:
    if args.older_than is not None or args.max_size is not None or args.all or args.dry_run:
        raise UsageError("--older-than, --max-size, --all and --dry-run are for `cireplay cache prune`.")
    entries = list_entries(cache)
    if args.json:
        print_json(listing.build_entries_document(cache, entries))
    else:
        print(listing.format_entries(cache, entries, verbose=args.verbose))
    return 0


def _prune_cache(cache: Path, args: argparse.Namespace) -> int:
    age = _parse_quantity(args.older_than, _SECONDS, "--older-than", "12h, 7d or 2w")
    size = _parse_quantity(args.max_size, _BYTES, "--max-size", "500MB or 20GB")
    has_limit = age is not None or size is not None
    if args.all and has_limit:
        raise UsageError("--all cannot be combined with --older-than or --max-size.")
    by_default = not args.all and not has_limit
    if args.all:
        size = 0
    elif by_default:
        age = _DEFAULT_DAYS * _SECONDS["d"]

    pruned = prune_cache(cache, older_than=age, max_size=size, dry_run=args.dry_run)
    if args.json:
        print_json(listing.build_prune_document(cache, pruned))
    else:
        print(listing.format_prune_result(pruned, verbose=args.verbose, dry_run=args.dry_run))
    _report_remaining_entries(pruned, by_default=by_default)
    return 1 if pruned.failed else 0


def _report_remaining_entries(pruned: PruneResult, *, by_default: bool) -> None:
    if pruned.in_use:
        print_message(f"kept {format_count(len(pruned.in_use), 'item')} that a running replay may need")
    for entry, why in pruned.failed:
        print_message(to_one_line(f"{entry.name} could not be removed: {why}", 500))
    if by_default and pruned.size:
        print_message(
            f"kept the entries of the last {_DEFAULT_DAYS} days. To remove more, pass --max-size or --all."
        )


def _parse_quantity(text: str | None, units: Mapping[str, int], flag: str, examples: str) -> int | None:
    """Return the seconds or bytes in an option's value, such as "7d", or None if it was not given."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    if match is None or match[2] not in units:
        raise UsageError(f"{flag}: {text!r} is not valid. Use a value such as {examples}.")
    return int(float(match[1]) * units[match[2]])
