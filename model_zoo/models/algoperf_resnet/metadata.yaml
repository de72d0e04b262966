description: ResNet-50 image classifier (ImageNet)
cost_s: {tiny: 36, full: 79}
builder: ../_families/algoperf_resnet.py
default_train_bsize: 128
default_eval_bsize: 128
devices:
  cpu: {train_batch_size: 8, eval_batch_size: 8}
params:
  full: {width: 64, blocks: [3, 4, 6, 3], classes: 1000}
  tiny: {width: 8, blocks: [1], classes: 10}
