# @package _global_
# A short second stage on episodes, from experiment=robust's encoder.weights=…/last.ckpt.
defaults:
  - episodic
  - override /encoder: resnet7
  - _self_

train_episodes: 600
learning_rate: 0.002
recipe:
  pretrain_epochs: 0
  alignment: 4.0
trainer:
  max_epochs: 1
