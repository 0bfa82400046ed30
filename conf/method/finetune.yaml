# Uses no labels: a noisy image should embed where the clean one did at the start.
name: finetune
batch_size: 16
