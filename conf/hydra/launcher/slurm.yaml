# A Slurm job array. Each job has trainer.num_nodes nodes, with trainer.devices GPUs on each.
defaults:
  - submitit_slurm
  - _self_

nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${gpus_for:${trainer.accelerator},${trainer.devices}} # none if it is cpu
cpus_per_task: 4
timeout_min: 240
max_num_timeout: 20 # a job that runs out of time is queued again, and resumes
