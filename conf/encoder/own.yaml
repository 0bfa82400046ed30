# Any other encoder.<key> is an argument of the class.
name: own
_target_: ??? # my_module.MyClass: an nn.Module from images in [0, 1] to vectors
weights: null # its state_dict, from torch.save or safetensors
