# @package _global_
# A short second stage after experiment=robust, from its encoder.weights=…/last.ckpt.
defaults:
  - robust
  - _self_

train_episodes: 600
learning_rate: 0.002
recipe:
  pretrain_epochs: 0
  alignment: 4.0
trainer:
  max_epochs: 1
