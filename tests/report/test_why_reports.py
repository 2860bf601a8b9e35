"""The Markdown and HTML reports of `cireplay why`."""

import re

from markdown_it import MarkdownIt

from pytest_cireplay.experiments.why.commit_search import COMMIT
from pytest_cireplay.experiments.why.package_search import PACKAGE
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.why import Cause, Experiment, Explanation, Factor
from pytest_cireplay.report import html
from pytest_cireplay.report.why_markdown import render_explanation

SUBJECT = "abc1234 Thank @someone for #12 <img src=x> [here](https://example.org) `x` \x1b[31m"
LINK = "https://pypi.org/project/lib/2.0/"
RUNS = [("the test alone", Status.FAILED)] * 3 + [
    (f"at {SUBJECT}", Status.PASSED),
    ("lib 1.5", Status.UNTESTABLE),
]
CAUSE = Cause(
    cells=(Cell(id="test"),),
    failures=("test_a.py::test_a",),
    factors=(
        Factor(kind=COMMIT, name=SUBJECT, evidence=f"It fails with {SUBJECT}.", files=("src/__init__.py",)),
        Factor(kind=PACKAGE, name="lib 1.0 -> 2.0", evidence="", link=LINK),
    ),
    runs=tuple(Experiment(change=change, status=status) for change, status in RUNS),
    reproducing_plan=ReplayPlan(cell=Cell(id="test")),
    command="cireplay run job.log",
)
EXPLANATION = Explanation(causes=(CAUSE,), runs=5)


def test_markdown_links_release_and_escapes_commit_subject():
    page = MarkdownIt("commonmark").enable("table").render(render_explanation(EXPLANATION))
    assert re.findall(r'href="([^"]*)"', page) == [LINK]
    assert "<code>src/__init__.py</code>" in page
    assert "<td>3 failed</td>" in page
    assert re.findall("@|#12|<img|\x1b", re.sub(r"<code>.*?</code>", "", page)) == []


def test_html_has_a_row_for_each_change_and_a_column_for_each_repetition():
    page = html.render_explanation(EXPLANATION)
    rows = page.partition("<tbody>")[2].split("<tr>")[1:]
    assert [re.findall(r'class="badge (\w+)"', row) for row in rows] == [
        ["failed"] * 3,
        ["passed"],
        ["untestable"],
    ]
    assert [row.count("<td>") for row in rows] == [3, 3, 3]
    assert re.findall(r'href="([^"]*)"', page) == [LINK]
    assert "<img" not in page
