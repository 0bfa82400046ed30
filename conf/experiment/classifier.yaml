# @package _global_
# Training for the certificate: a classifier over all classes, whose noisy copies are then aligned.
defaults:
  - override /encoder: resnet7

train_episodes: 600
train_queries: 5
train_sigma: 0.3
noise_probability: 0.75
learning_rate: 0.004
temperature: ${oc.select:dataset.temperature,3.0}
recipe:
  pretrain_epochs: ${trainer.max_epochs}
  pretrain_scale: 12.0
  turns: 0.375
  flip: ${oc.select:dataset.flip,true}
  zoom: 0.45
  jitter: 0.3
  early_epochs: 5
  copies: 2
  alignment: 4.0
  muon: true
  warmup: 50
validation:
  episodes: 50 # with fewer, chance can favour an early epoch
trainer:
  max_epochs: 10
