name: huggingface
model: facebook/dinov2-small # or another DINOv2, ViT or ResNet, by name or folder
resolution: null # what the noisy image is resized to; null: image_size, in whole patches
