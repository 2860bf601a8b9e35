"""Adds up prices."""

from decimal import Decimal


def total(*prices: str) -> Decimal:
    return sum(map(Decimal, prices), Decimal(0))
