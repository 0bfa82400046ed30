# Any argument of Lightning's Trainer can be set, listed here or not.
accelerator: auto
devices: 1 # on each node
num_nodes: 1
max_epochs: null # null: the data set's `epochs`
max_steps: null
log_every_n_steps: 1
enable_model_summary: false
enable_progress_bar: true
