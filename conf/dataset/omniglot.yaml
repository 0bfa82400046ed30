name: omniglot
image_size: 28
channels: 1
epochs: 10 # unless trainer.max_epochs or trainer.max_steps is set
download: true # if it is missing
