"""Certify your own photos, or a checkpoint on a data set. `--help` says how."""

from fewshot_cert.cli.commands import certify

if __name__ == "__main__":
    certify()
