"""Exact posteriors: closed forms, enumeration, elimination of blocks and quadrature."""
