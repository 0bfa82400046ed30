name: resnet12
width: 640
