name: folder
image_size: 84
channels: 3
epochs: 6 # unless trainer.max_epochs or trainer.max_steps is set
path: null # null: <data_root>/folder if that exists, else data_root itself
