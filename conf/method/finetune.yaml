# Uses no labels: a noisy image should embed where the clean one did at the start.
name: finetune
batch_size: 16
rank: 0 # of the adapter, a low-rank change to each linear layer and convolution; 0: train all weights
denoiser: 0 # the width of a small U-Net that is put before a Hugging Face backbone; 0: none
views: false # train on crops, recolourings and collages of the images, and on drawn patterns
vary_sigma: false # give each image a σ of its own, from 0 to train_sigma
patch_loss: 0.0 # weight of the distance between a transformer's patch tokens and their targets
pixel_loss: 0.0 # weight of the denoiser's mean squared error
