"""`cireplay export`: write cells as a file that runs without cireplay."""

import argparse
import sys
from pathlib import Path

from pytest_cireplay.cli.common import NOTHING_RAN, print_message
from pytest_cireplay.cli.replaying import add_replay_arguments, build_request, require_one_cell
from pytest_cireplay.errors import UsageError
from pytest_cireplay.export import formats
from pytest_cireplay.export.cell import Export
from pytest_cireplay.replay.export import build_exports_with_replay, build_exports_without_replay
from pytest_cireplay.replay.request import Request, create_context
from pytest_cireplay.report import files
from pytest_cireplay.report.progress import ProgressDisplay

_REPLAY_ONLY_OPTIONS = ("backend", "system", "python", "report")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay export`."""
    parser.add_argument(
        "--format", required=True, choices=formats.FORMATS, help="only tox supports several cells"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="in place of stdout; for tox, *.toml or *.ini"
    )
    parser.add_argument("--force", action="store_true", help="overwrite FILE")
    parser.add_argument("--no-replay", action="store_true", help="run nothing, and pin only CI's versions")
    add_replay_arguments(parser, without=_REPLAY_ONLY_OPTIONS)


def run(args: argparse.Namespace) -> int:
    """Write the export, to a file or to stdout."""
    output: Path | None = None if args.output == Path("-") else args.output
    if output:
        _check_output(output, args)
    request = build_request(args, run_needs=not args.no_replay)
    if not request.cells:
        print_message("no cell is selected.")
        return NOTHING_RAN
    if args.format != "tox":
        require_one_cell(request, f"export --format {args.format}")
    exports = _build_exports(request, args, output)
    text = formats.render_export(args.format, exports, request.project, output)
    for export in exports:
        _print_warnings(export, has_replayed=not args.no_replay)
    _write_export(text, output, executable=args.format == "script")
    return 0


def _write_export(text: str, output: Path | None, *, executable: bool) -> None:
    if output is None:
        sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace"))  # The same bytes on any system.
        return
    files.write_output_file(output, text)
    if executable and output.is_file():
        output.chmod(output.stat().st_mode | 0o111)
    print_message(f"wrote {output}")


def _build_exports(request: Request, args: argparse.Namespace, output: Path | None) -> list[Export]:
    if args.no_replay:
        return build_exports_without_replay(request, args.format)
    board = ProgressDisplay()
    context = create_context(request, observer=board, stop=board.stop, outputs=filter(None, [output]))
    return build_exports_with_replay(request, args.format, context, board.wait_for)


def _print_warnings(export: Export, *, has_replayed: bool) -> None:
    plan = export.plan
    if plan.skip:
        return
    if plan.error:
        print_message(f"warning: {plan.cell.id} will fail: {plan.error}")
    elif has_replayed and export.not_replayed_reason:
        why = export.not_replayed_reason
        print_message(f"warning: {plan.cell.id} was not replayed, so only CI's versions are pinned: {why}")


def _check_output(output: Path, args: argparse.Namespace) -> None:
    if output.is_dir():
        raise UsageError(f"{output} is a directory. Name a file in it.")
    if (output.exists() or output.is_symlink()) and not args.force:
        raise UsageError(f"{output} exists. Pass --force to overwrite it, or name another file.")
    is_tox_file = output.suffix.lower() in (".toml", ".ini") and output.stem != "pyproject"
    if args.format == "tox" and not is_tox_file:
        raise UsageError(f"{output}: choose a separate file that ends in .toml or .ini, such as tox.toml.")
