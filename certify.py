"""Certify your own images, or a data set's test classes. `--help` says how."""

from pathlib import Path

from fewshot_cert.cli.certify import main

if __name__ == "__main__":
    main(Path(__file__).parent / "conf")
