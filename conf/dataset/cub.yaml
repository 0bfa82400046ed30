name: cub
image_size: 84
channels: 3
epochs: 6 # unless trainer.max_epochs or trainer.max_steps is set
download: true # if it is missing
split: chen # or paper
pixel_deviation: 0.00392 # σ under experiment=paper: its noise on CUB is one grey level
