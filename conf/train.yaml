defaults:
  - common
  - dataset: glyphs
  - encoder: conv4
  - method: protonet
  - _self_
  - experiment: null

image_size: ${dataset.image_size}
ways: 5
shots: 5
head: prototype
sampler: builtin # of episodes; or learn2learn
sigma: 0.25 # of the smoothing noise, in pixels scaled to [0, 1]

images: null # with experiment=finetune: a folder of unlabelled images, in place of the data set
train_episodes: 300 # in an epoch; validation follows each
train_queries: 15 # for each class of an episode
train_sigma: ${sigma}
noise_probability: 0.3
learning_rate: 0.001
temperature: ${oc.select:dataset.temperature,1.0} # multiplies the logits

# The certification during training, on validation classes. It chooses best.ckpt.
validation:
  episodes: 20
  queries: 1
  certifier: ${certifier}
  alpha: 0.01
  n: 100
  radius: null
  max_samples: 200
  monitor: null # null: the mean certified radius over the bounds

hydra:
  help:
    header: Train a few-shot encoder under noise, and certify it on the test classes.
