description: Mask R-CNN with a ResNet-50 feature pyramid, on drawn scenes
cost_s: {tiny: 57, full: 144}
builder: ../_families/mask_rcnn.py
requires: [torchvision]
default_train_bsize: 1
default_eval_bsize: 1
allow_customize_bsize: false
input_sets:
  two_figures: {detections: 2}
  three_figures: {detections: 3}
