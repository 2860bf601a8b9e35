import pytest

from pytest_cireplay.errors import SourceError
from pytest_cireplay.expressions.scope import Scope
from pytest_cireplay.expressions.values import build_partial_object

CONTEXTS = {
    "matrix": {"Py-Version": "3.12", "n": 2, "list": ["a", "B"], "rows": [{"x": 1}, {"y": 2}, {"x": 3}]},
    "steps": build_partial_object("steps", {}),
}


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("'it''s }}'", "it's }}"),
        ("3.10", "3.1"),
        ("-2.99e-2", "-0.0299"),
        ("0xff", "255"),
        ("null", ""),
        ("MATRIX.py-version", "3.12"),
        ("matrix['py-version']", "3.12"),
        ("matrix.absent.deeper", ""),
        ("matrix.list[1]", "B"),
        ("matrix.list[2]", ""),
        ("matrix.list", "Array"),
        ("join(matrix.rows.*.x, '+')", "1+3"),
        ("'ABC' == 'abc'", "true"),
        ("'3.10' == 3.1", "true"),
        ("'3.10' == '3.1'", "false"),
        ("'3.9' < '3.10'", "false"),
        ("'' == 0 && null == false", "true"),
        ("'true' == true", "false"),
        ("'x' >= 0 || 'x' < 0", "false"),
        ("matrix.n >= '2'", "true"),
        ("!'false'", "false"),
        ("!matrix.absent == true", "true"),
        ("1 < 2 == true", "true"),
        ("true && '' || 'fallback'", "fallback"),
        ("'a' || 'b' && 'c'", "a"),
        ("fromJSON('[]') && 'truthy'", "truthy"),
        ("join(fromJSON('[''3.12'', ''a\"b'', \"it''s\"]'))", "3.12,a\"b,it's"),
        ("false && fromJSON('broken')", "false"),
        ("contains(matrix.list, 'b')", "true"),
        ("contains(fromJSON('[\"ab\"]'), 'a')", "false"),
        ("startsWith('PyPy3', 'pypy') && endsWith(313, 3)", "true"),
        ("format('{{{0}}} {1}{0}', 'a', 13.0)", "{a} 13a"),
        ("toJSON(matrix.list)", '[\n  "a",\n  "B"\n]'),
        ("fromJSON('{\"v\": 13.0}').v", "13"),
        ("case(matrix.n == 1, 'one', matrix.n == 2, 'two', 'many')", "two"),
        ("steps.a.outputs.b || 'default'", "default"),
        ("format('{0}', steps.a.outputs.b)", "${{ format('{0}', steps.a.outputs.b) }}"),
        (" || ".join(["false"] * 500), "false"),
    ],
    ids=lambda value: value[:40],
)
def test_expression_result_matches_github(expression, text):
    assert Scope(CONTEXTS).evaluate_text("<${{ " + expression + " }}>") == f"<{text}>"


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        (None, True),
        (False, False),
        ("matrix.n == 2", True),
        ("${{ matrix.n == 3 }}", False),
        ("${{ false }} && ${{ false }}", True),  # text, as on GitHub
        ("failure() || cancelled()", False),
        ("always() && !cancelled()", True),
        ("steps.a.outputs.b == 'yes'", True),
        ("!steps.a.outputs.b", True),
        ("-Infinity < matrix.n", True),
        ("'\N{LATIN SMALL LETTER DOTLESS I}' == 'I'", False),
        ("steps.a.outputs.b == 'yes' && matrix.n == 3", False),
    ],
)
def test_condition_is_evaluated_for_successful_run(condition, holds):
    assert Scope(CONTEXTS).evaluate_condition(condition) is holds


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("${{ matrix.n", "not closed"),
        ('${{ matrix.n == "2" }}', "single quotes"),
        ("${{ matrix.n == }}", "ends too early"),
        ("${{ matrx.n }}", "Did you mean 'matrix'"),
        ("${{ upper('a') }}", "does not have"),
        ("${{ contains('a') }}", "number of arguments"),
        ("${{ format('{1}', 'a') }}", "cannot fill"),
        ("${{ case('yes', 1, 2) }}", "neither true nor false"),
        ("${{ fromJSON('{') }}", "as JSON"),
        ("${{ fromJSON('''open') }}", "as JSON"),
        ("${{ fromJSON('[NaN]') }}", "as JSON"),
        ("${{ " + "(" * 500 + "1" + ")" * 500 + " }}", "nested"),
        ("${{ " + "1 == " * 2000 + "1 }}", "nested"),
        ("${{ " + "format('{0}{0}{0}{0}', " * 20 + "'x'" + ")" * 20 + " }}", "MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_expression_error_names_cause(text, problem):
    with pytest.raises(SourceError, match=problem):
        Scope(CONTEXTS).evaluate_text(text)
