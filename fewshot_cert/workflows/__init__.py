"""Training, evaluating and reporting, as Python calls that take the commands' keys."""
