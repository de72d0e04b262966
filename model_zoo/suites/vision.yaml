description: The torchvision and timm models, at full size, in both modes
models:
  - densenet121
  - mobilenet_v2
  - mobilenet_v3_large
  - resnet18
  - resnet50
  - resnet152
  - resnext50_32x4d
  - shufflenet_v2_x1_0
  - squeezenet1_1
  - timm_*
  - vgg16
  - vision_maskrcnn
settings:
  mode: [inference, training]
