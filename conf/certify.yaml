defaults:
  - common
  - dataset: null
  - method: null
  - analysis: null
  - _self_
  - experiment: null

checkpoint: ???

# These, the data set and the method are the checkpoint's unless they are set.
image_size: null
ways: null
shots: null
head: null
sampler: null
sigma: null

hydra:
  help:
    header: Certify a checkpoint on the test classes of a data set.
