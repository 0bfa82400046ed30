name: cifar_fs
image_size: 32
channels: 3
epochs: 14 # unless trainer.max_epochs or trainer.max_steps is set
download: true # if it is missing
pixel_deviation: 0.2 # σ under experiment=paper
