name: resnet6
width: 128
