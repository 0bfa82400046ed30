# @package _global_
# Training for the certificate. Follow it with experiment=align.
defaults:
  - override /encoder: resnet6

train_episodes: 1000
train_queries: 5
noise_probability: 0.75
learning_rate: 0.004
temperature: ${oc.select:dataset.temperature,3.0}
recipe:
  pretrain_epochs: 8
  pretrain_scale: 6.0
  ways: 10
  crop: 0.1
  flip: ${oc.select:dataset.flip,true}
  copies: 2
  consistency: 5.0
  hinge: 1.0
  muon: true
  averaging: 0.99
validation:
  episodes: 50 # with fewer, chance can favour an early epoch
trainer:
  max_epochs: 10
