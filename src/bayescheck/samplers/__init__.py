"""NUTS, SMC and SIR to a DataTree, and a DataTree back to arrays."""
