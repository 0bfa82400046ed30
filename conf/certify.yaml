defaults:
  - common
  - encoder: null
  - dataset: null
  - method: null
  - analysis: null
  - _self_
  - experiment: null

# From train.py; a saved classifier; or the shipped photos, mini_imagenet, cifar_fs or omniglot.
checkpoint: null # null: photos, unless `encoder` is a trained one
backbone: null # a folder with the backbone that photos is built on; null: download it once

# Your own images, in place of a data set.
images: null # files, folders or patterns; null: check the support set
support: null # a folder that holds a folder for each class
save: null # a file to write the classifier to
replace_classes: false # whether `support` replaces a saved classifier's classes, or adds to them
json: false # print a JSON object for each image, and all else to standard error
reject: null # whether to answer "none of these", or a threshold; null: with photos, or as saved
impostors: null # photos of no enrolled class, on which the threshold is calibrated
false_accept: 0.05 # how often such an impostor may then be accepted, within `radius`
channels: null # 1 or 3; null: the checkpoint's, else 3
frame: null # whole squeezes a photo into the square, and crop cuts out its middle; null: whole

seed: null # 0 on a data set. For `images` it is fresh: known noise voids the guarantee
certifier: null # [quantile, median] on a data set. For `images` it is median, or the saved one

# These, the data set and the method are the checkpoint's unless they are set.
image_size: null
ways: null
shots: null
head: null
support_draws: null
sampler: null
sigma: null

hydra:
  help:
    header: |-
      Label images, each with an ℓ2 radius within which no change alters the label.

        fewshot-certify support=DIR images=FILE_OR_DIR    your own images
        fewshot-certify support=DIR save=FILE             check the support set, and save
        fewshot-certify checkpoint=PATH                   a data set's test classes

        checkpoint=…    from fewshot-train, or a saved classifier; it sets most defaults.
                        photos (the default), mini_imagenet, cifar_fs and omniglot are built in
        support=…       a folder that holds a folder of images for each class
