# @package _global_
# The set-up of Pautov et al. (2022), whose σ = 1 is the data set's pixel deviation.
defaults:
  - override /dataset: mini_imagenet

sigma: ${dataset.pixel_deviation}
image_size: 84
certifier: [paper, quantile, median] # theirs, and ours from the same draws
