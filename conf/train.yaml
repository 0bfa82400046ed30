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
support_draws: 0 # embed a support image as the mean of so many noisy copies; 0: without noise
sampler: builtin # of episodes; or learn2learn
sigma: 0.25 # of the smoothing noise, in pixels scaled to [0, 1]

images: null # with experiment=adapt: a folder of unlabelled images, in place of the data set
train_episodes: 300 # in an epoch; validation follows each
train_queries: 15 # for each class of an episode
train_sigma: ${sigma}
noise_probability: 0.3
learning_rate: 0.001
loss: null # null: the cross-entropy; or loss._target_=my_module.my_loss
temperature: ${oc.select:dataset.temperature,1.0} # multiplies the logits

# More ways to train for the certificate. experiment=robust and classifier set them.
recipe:
  pretrain_epochs: 0 # first epochs, as a classifier over all training classes
  pretrain_scale: 10.0 # of that classifier's cosines
  pretrain_batch: null # images in each of its steps; null: 64
  turns: 0.0 # the share of them that is given quarter-turns, as further classes
  ways: null # of the training episodes; null: `ways`
  crop: 0.0 # the largest random shift, as a share of the side
  flip: false
  zoom: 0.0 # the largest share of the side that a random close-up leaves out
  jitter: 0.0 # the largest random change of brightness, contrast and saturation
  early_epochs: 0 # first epochs, with one copy of each query and no attack
  copies: 1 # of each query, each with noise of its own
  consistency: 0.0 # weight of the disagreement among the copies' predictions
  alignment: 0.0 # weight of the angle between the copies' embeddings
  hinge: 0.0 # weight of the shortfall of the radius that the copies suggest
  adversarial_radius: 0.0 # of an attack on the queries, before each step
  adversarial_steps: 1
  warmup: 0 # steps over which the learning rate rises
  muon: false # in place of Adam, for the inner convolutions
  averaging: 0.0 # decay of the moving average of the weights that is kept

# The certification during training, on validation classes. It chooses best.ckpt.
validation:
  episodes: 20
  queries: 1
  certifier: ${certifier}
  alpha: 0.01
  n: 100
  radius: null
  tolerance: 0
  max_samples: 200
  monitor: null # null: the mean certified radius over the bounds
  images: null # with `images`: a folder of class folders; null: each of a few photos is a class

hydra:
  help:
    header: |-
      Train a few-shot encoder under noise, and certify it on the test classes.

        fewshot-train                                    on built-in glyphs, with no download
        fewshot-train dataset=mini_imagenet shots=5      on a benchmark
        fewshot-train experiment=adapt images=DIR        adapt DINOv2 to noise, on your unlabelled photos

        ways=5 shots=5  classes an episode, and support images a class
        data_root=DIR   where the data sets are
        trainer.…       any argument of Lightning's Trainer
