# Online if you are logged in, otherwise offline.
name: wandb
project: fewshot_cert
entity: null # null: your default one
images: false # whether to upload charts that show your images
names: false # whether to upload paths and, for your own data, the names of classes, files and runs
