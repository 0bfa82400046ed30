name: glyphs
image_size: 28
channels: 1
epochs: 2 # unless trainer.max_epochs or trainer.max_steps is set
flip: false # a mirrored character may be another one
