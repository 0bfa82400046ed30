name: mini_imagenet
image_size: 84
channels: 3
epochs: 6 # unless trainer.max_epochs or trainer.max_steps is set
download: true # if it is missing
pixel_deviation: 0.225 # σ under experiment=paper
