"""The Hydra configs. This file lets them ship in the package, as `fewshot_cert.conf`."""
