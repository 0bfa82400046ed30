# Fits `head` to each support set: with the prototype head, this is ProtoNet.
name: protonet
