name: learn2learn
image_size: 84
channels: 3
epochs: 6 # unless trainer.max_epochs or trainer.max_steps is set
download: true # if it is missing
source: ??? # a class of learn2learn.vision.datasets, or the dotted path of your own
options: {} # more arguments for it
