# @package _global_
# Many episodes over few images, each of which is sampled exactly n times.
episodes: 10000
pool: 500
max_samples: ${n}
