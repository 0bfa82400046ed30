name: resnet7
width: 256
