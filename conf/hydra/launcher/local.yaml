# Several jobs at once on this machine, with one GPU each.
defaults:
  - joblib
  - _self_

n_jobs: ${local_jobs:} # one a GPU, or two if there is none
batch_size: 1
