"""Certify a checkpoint on the test classes. `--help` lists the settings."""

from pathlib import Path

from fewshot_cert.cli.certify import main

if __name__ == "__main__":
    main(Path(__file__).parent / "conf")
