name: conv4
width: 512
