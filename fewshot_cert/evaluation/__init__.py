"""Analyses of a classifier: attacks, the audit and the randomized classifier's risk."""
