"""Train an encoder and certify it on the test classes. `--help` says how."""

from fewshot_cert.cli.commands import train

if __name__ == "__main__":
    train()
