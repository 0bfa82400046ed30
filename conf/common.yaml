# What train.yaml and certify.yaml share.
defaults:
  - trainer: default
  - logger: wandb
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

data_root: null # holds <dataset>/; null: $FEWSHOT_CERT_DATA, else the user's cache folder
output_dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f} # new or empty, or a run to resume
seed: 0
cache: true # whether the jobs of a sweep share draws and training

# The certification on the test classes.
split: test # or val, to choose among settings
episodes: 100
queries: 1 # for each class of an episode
one_alphabet: false # on Omniglot: take each episode's classes from one alphabet
pool: null # take all the queries from this many images
certifier: [quantile, median] # one bound, or several on the same draws
alpha: 0.001 # the chance that one certificate is wrong
n: 1000
radius: null # one or a list: stop once these are settled, in place of n
tolerance: 0 # with a radius: give up where it could at best be passed by less than this
max_samples: null # null: 16·n, or 16,000 with a radius
poisoned: 0 # with head=trimmed: also certify against so many replaced supports of each class
poisoned_in_all: false # or so many of all the classes together
trim: null # cosines that the trimmed head drops at each end; null: a quarter, or `poisoned`
precision: null # the checkpoint's; or float32, bfloat16, float16, int8, or auto: the fastest that suits
compile: false # on a GPU: use torch.compile, which takes a while to start

hydra:
  run:
    dir: ${output_dir}
  sweep:
    dir: ${output_dir}
  output_subdir: null
  callbacks:
    sweep:
      _target_: fewshot_cert.cli.sweep.SweepCallback
  job:
    config:
      override_dirname:
        exclude_keys: [output_dir, data_root]
  help:
    template: |
      ${hydra.help.header}
        sigma=0.25      the noise, in pixels scaled to [0, 1]
        n=1000          noisy samples an image
        alpha=0.001     the chance that one certificate is wrong
        certifier=…     median, quantile (the mean rule), …
        output_dir=DIR  where report.html and certificates.csv go

      These choose among files, as in dataset=cifar_fs:

      $APP_CONFIG_GROUPS
      Sweep with -m key=a,b. `--cfg job` lists every setting and its value.
