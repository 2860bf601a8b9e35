"""`cireplay matrix`: list the cells of a source."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_cireplay import limits
from pytest_cireplay.cli.common import (
    add_json_flag,
    add_run_needs_flag,
    add_sources,
    look_up_sources,
    print_json,
    print_message,
    print_warnings,
)
from pytest_cireplay.errors import UsageError
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.replay.cells import read_cells
from pytest_cireplay.report import files
from pytest_cireplay.report.matrix import (
    build_matrix_document,
    format_include_matrix,
    format_matrix_table,
    is_generated_matrix,
)
from pytest_cireplay.text import format_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay matrix`."""
    add_sources(parser)
    add_run_needs_flag(parser)
    parser.add_argument(
        "--repository",
        "--ci-repository",
        action="append",
        metavar="OWNER/NAME=PATH",
        help="use a local clone for one that a workflow uses; may repeat",
    )
    add_json_flag(parser)
    parser.add_argument("--force", action="store_true", help="overwrite a file that is not a cireplay matrix")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write a matrix that GitHub and cireplay accept; - for stdout"
    )


def run(args: argparse.Namespace) -> int:
    """List the cells, or write them as a matrix."""
    _check_output(args)
    look_up_sources(args)
    options = {"event": args.event, "repository": args.repository}
    found = read_cells(args.sources, options, cwd=Path.cwd(), run_needs=args.run_needs)
    print_warnings(found)
    if args.output is not None:
        _write_matrix(found.cells, args.output)
    if args.json:
        print_json(build_matrix_document(found))
    elif args.output is None:
        # A terminal shows the job names instead.
        print(format_matrix_table(found, with_ids=not sys.stdout.isatty()))
    return 0


def _check_output(args: argparse.Namespace) -> None:
    """Raise UsageError if the matrix would corrupt the JSON, or overwrite a source or another file."""
    if args.output == "-" and args.json:
        raise UsageError("--json and `-o -` would both print to stdout. Choose one.")
    if args.output in (None, "-"):
        return
    path = Path(args.output)
    files.validate_output_path(path, args.sources)
    has_content = path.is_file() and path.stat().st_size > 0
    if has_content and not args.force and not is_generated_matrix(path):
        raise UsageError(f"{path} exists and is not a cireplay matrix. Choose another file, or pass --force.")


def _write_matrix(cells: Sequence[Cell], output: str) -> None:
    if output == "-":
        print(format_include_matrix(cells), end="")
    else:
        files.write_output_file(Path(output), format_include_matrix(cells))
        print_message(f"wrote {format_count(len(cells), 'cell')} to {output}")
    if not 0 < len(cells) <= limits.GITHUB_CELLS:
        print_message(f"warning: GitHub runs only a matrix of 1 to {limits.GITHUB_CELLS} cells")
