defaults:
  - common
  - dataset: null
  - _self_
  - experiment: null

checkpoint: ???

# These, and the data set, are the checkpoint's unless they are set.
image_size: null
ways: null
shots: null
head: null
sigma: null

hydra:
  help:
    header: Certify a checkpoint on the test classes of a data set.
