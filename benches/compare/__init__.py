"""Measures paramserve beside its peers and beside the limits of the machine."""
