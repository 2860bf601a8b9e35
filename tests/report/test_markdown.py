import json
from dataclasses import replace

from markdown_it import MarkdownIt
from support.red_runs import build_drci_report, build_entry, build_large_report, build_wheel_page, run_triage

from pytest_cireplay.report.markdown import render_results, render_triage

MARKUP = "@owner #1 `a` ``` | \\| <img src=x> [a](b) **c**\n```\n</details>\n# d\x1b[31m"


def parse_tokens(text):
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    return [token for block in blocks for token in block.children or [block]]


def parse_table_rows(text):
    """Return the cell texts of each row of each table in `text`."""
    rows, inside = [], False
    for block in MarkdownIt("commonmark").enable("table").parse(text):
        if block.type in ("tr_open", "tr_close"):
            inside = block.type == "tr_open"
            rows += [[]] * inside
        elif inside and block.type == "inline":
            words = " ".join(child.content for child in block.children if child.type != "html_inline").split()
            rows[-1].append(" ".join(word for word in words if word.isascii()))
    return rows


def test_results_show_ci_and_local_outcomes_and_differences(make_results):
    text = render_results(make_results("Boom"))
    assert parse_table_rows(text) == [
        ["python", "cpu", "cuda"],
        ["3.9", "CI passed here passed confirmed", "skipped"],
        ["3.12", "CI failed here failed reproduced", "CI failed here error inconclusive"],
        ["Aspect", "Name", "CI", "Here", "Why"],
        ["package", "numpy", "2.1.0", "2.1.3", "yanked Boom"],
    ]
    code = [token.content for token in parse_tokens(text) if token.type in ("code_inline", "fence")]
    assert {"CI saw Boom", "t.py:3\nE Boom\n", "no GPU Boom"} <= set(code)


def test_source_text_is_formatted_as_code(make_results):
    malicious_triage = run_triage(
        build_drci_report(
            build_entry(MARKUP, MARKUP, html_url="https://x.example/)[a](b"), FLAKY=[build_entry("b")]
        )
    )
    for text in (render_results(make_results(MARKUP)), render_triage(malicious_triage)):
        parsed = parse_tokens(text)
        assert any("@owner #1 `a` ``` | \\| <img src=x>" in token.content for token in parsed)
        outside = "".join(token.content for token in parsed if token.type not in ("code_inline", "fence"))
        assert [word for word in ("@owner", "<img", "**c", "x.example") if word in outside] == []
        assert outside.count("<details>") == outside.count("</details>")
        assert "\x1b" not in text


def test_triage_has_its_commands_links_and_classes():
    triage = run_triage(json.dumps(build_large_report()))
    text = render_triage(triage)
    commands = [token.content.strip() for token in parse_tokens(text) if token.type == "fence"]
    assert commands == [triage.groups[0].replay.command]
    assert "No replay without its log" in text
    links = {token.attrs["href"] for token in parse_tokens(text) if token.type == "link_open"}
    assert len(links) == 59
    assert "10 broken on trunk" in text


def test_triage_has_a_grid_where_passed_cells_are_known():
    text = render_triage(
        run_triage(build_wheel_page(lambda python, index: index == "cpu", pythons=["3.9", "3.10"]))
    )
    assert parse_table_rows(text)[1:] == [
        ["3.9", "failed", "passed", "passed"],
        ["3.10", "failed", "passed", "passed"],
    ]


def test_large_report_fits_comment_and_counts_omitted_cells(make_results):
    failed = make_results("x" * 9000)[2]
    text = render_results([replace(failed, cell=replace(failed.cell, id=f"c{n}")) for n in range(256)])
    assert len(text) <= 65_536
    assert f"no room for {256 - text.count('### ')} more cells" in text


def test_empty_results_are_reported():
    assert render_results([]) == "## CI replay\n\nNo cell was replayed.\n"
