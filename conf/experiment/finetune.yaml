# @package _global_
# Makes a pretrained encoder steady under noise. It uses no labels: with images=DIR, any photos do.
defaults:
  - override /encoder: dinov2
  - override /dataset: mini_imagenet
  - override /method: finetune

learning_rate: 2e-5
noise_probability: 0.8
train_episodes: 400 # batches
trainer:
  max_epochs: 1
  num_sanity_val_steps: 0

# Small budgets, since each draw is dear.
train_queries: 5
validation:
  episodes: 4
  n: 32
  max_samples: 32
episodes: 8
n: 300
max_samples: ${n}
