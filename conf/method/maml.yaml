# Needs learn2learn.
name: maml
adapt: all # or last_layer
steps: 5
learning_rate: 0.1
first_order: false
