"""Train an encoder and certify it on the test classes. `--help` says how."""

from pathlib import Path

from fewshot_cert.cli.train import main

if __name__ == "__main__":
    main(Path(__file__).parent / "conf")
