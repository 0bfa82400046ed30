name: omniglot
image_size: 28
channels: 1
epochs: 4 # unless trainer.max_epochs or trainer.max_steps is set
download: true # if it is missing
temperature: 8.0 # at 1, similar characters stay too close together
flip: false # a mirrored character may be another one
