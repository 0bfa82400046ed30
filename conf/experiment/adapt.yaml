# @package _global_
# The recipe of the shipped `photos` encoder, at a length that suits a CPU. Add images=DIR.
defaults:
  - finetune
  - _self_

image_size: 224
head: ridge
support_draws: 8
certifier: median

method:
  rank: 8
  denoiser: 32
  views: true
  vary_sigma: true
  patch_loss: 1.0
  pixel_loss: 20.0
train_sigma: 0.55
noise_probability: 0.97
learning_rate: 0.002
recipe:
  muon: true
  warmup: 30
train_episodes: 250
trainer:
  max_epochs: 4
  gradient_clip_val: 1.0
