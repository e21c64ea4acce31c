"""Sluicegate beside its peers and beside do-nothing servers, in one run."""
