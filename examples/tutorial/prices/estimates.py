"""Rough totals, for a first quote."""

import decimal

from prices import total


def estimate(*prices: str) -> decimal.Decimal:
    decimal.getcontext().prec = 2
    return total(*prices)
