"""What sharing draws saves, through `fewshot-certify` on CIFAR-FS."""

from tempfile import TemporaryDirectory

from benchmarks.speed.timing import Options, accelerator, command, show


def report(options: Options) -> None:
    def timed(*settings: str) -> float:
        shared = f"checkpoint={options.checkpoint}", accelerator(options)
        small = ["episodes=2"] if options.quick else []
        with TemporaryDirectory() as folder:
            places = f"data_root={options.data_root}", f"output_dir={folder}"
            return command("certify", *settings, *shared, *small, *places)

    cases = {
        "12 jobs, beside the largest alone": (
            ("-m", "alpha=0.01,0.001,0.0001", "n=500,1000", "shots=1,5"),
            ("alpha=0.0001", "n=1000", "shots=5"),
        ),
        "10,000 episodes over 500 images, beside one question about each": (
            ("experiment=pool",),
            ("episodes=100", "max_samples=${n}", "certifier=median"),
        ),
    }
    rows = []
    for name in options.among(list(cases)):
        many, one = (timed(*settings) for settings in cases[name])
        rows.append([name, f"{many:.0f}", f"{one:.0f}", f"{many / one:.2f}×"])
    show("Shared draws", ["work", "seconds", "beside", "ratio"], rows)
