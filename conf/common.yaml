# What train.yaml and certify.yaml share.
defaults:
  - trainer: default
  - logger: csv
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

data_root: null # holds <dataset>/; null: $FEWSHOT_CERT_DATA, else the user's cache folder
output_dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f} # must be new or empty
seed: 0

# The certification on the test classes.
episodes: 100
queries: 1 # for each class of an episode
certifier: [quantile, median] # one bound, or several on the same draws
alpha: 0.001 # the chance that one certificate is wrong
n: 1000
radius: null # one or a list: stop once these are settled, in place of n
max_samples: null # null: 16·n, or 16,000 with a radius

hydra:
  run:
    dir: ${output_dir}
  sweep:
    dir: ${output_dir}
  output_subdir: null
  help:
    template: |
      ${hydra.help.header}

      Change a setting with key=value; sweep with -m key=a,b. These choose among files:

      $APP_CONFIG_GROUPS
      The settings:

      $CONFIG
