"""Conventions of PyTorch's CI (pytorch/test-infra): its cells, names, runners and builds."""

from pytest_cireplay.conventions.pytorch.names import parse_build_name
from pytest_cireplay.conventions.values import get_value
from pytest_cireplay.model.ci import Cell


def is_build_cell(cell: Cell) -> bool:
    """Return whether the cell is from test-infra's binary build matrix, or is written like one."""
    if get_value(cell.values, "desired_cuda"):
        return True
    return parse_build_name(str(get_value(cell.values, "build_name"))) is not None
