# A case's name is the operator, its shapes, the device and then its options, as upstream has it.
# Keys are therefore spelled and ordered as upstream's are.
operators:
  add:
    builder: pointwise.py
    function: add
    short:
      - shapes: &cubes [{M: 1, N: 1, K: 1}, {M: 64, N: 64, K: 64}, {M: 64, N: 64, K: 128}]
        backward: [all, 1, 2]
      - &broadcast
        shapes: {in_one: "[64,1,64]", in_two: "[1,64,1]"}
        options: {dtype: [torch.float32, torch.bfloat16]}
    long: &mixed_types
      - shapes: {M: [8, 128], N: [32, 64], K: [256, 512]}
        backward: [all]
      - shapes: *cubes
        options: {dtype_one: [torch.int32, torch.uint8], dtype_two: [torch.int32, torch.uint8]}
  sub: {builder: pointwise.py, function: sub, short: *broadcast, long: *mixed_types}
  mul: {builder: pointwise.py, function: mul, short: *broadcast, long: *mixed_types}
  div: {builder: pointwise.py, function: div, short: *broadcast, long: *mixed_types}
  arange:
    builder: pointwise.py
    function: arange
    short:
      shapes: [{start: 0, end: 1000, step: 2.5}, {start: -1024, end: 2048, step: 1}]
      options: {dtype: torch.float32}
    long:
      shapes: {start: 0, end: [65536, 1048576], step: [1, 3]}
      options: {dtype: [torch.float32, torch.int64]}
  gelu:
    builder: pointwise.py
    function: gelu
    short: &one_image {shapes: {N: 1, C: 3, H: 256, W: 256}, backward: [true]}
    long: &images
      shapes: {N: [1, 8], C: [3, 64], H: 128, W: 128}
      options: {dtype: [torch.float32, torch.bfloat16], channels_last: [true, false]}
      backward: [true]
  relu: {builder: pointwise.py, function: relu, short: *one_image, long: *images}
  Softmax: {builder: pointwise.py, function: softmax, short: *one_image, long: *images}
  LogSoftmax: {builder: pointwise.py, function: log_softmax, short: *one_image, long: *images}
  sum:
    builder: pointwise.py
    function: total
    short: {shapes: {R: 256, V: 512, dim: [0, 1], contiguous: true}}
    long: {shapes: {R: [64, 1024], V: [32, 512], dim: [0, 1], contiguous: [true, false]}}
  topk:
    builder: pointwise.py
    function: topk
    short: {shapes: {shape: "(16,4)", k: 4, dim: 1}}
    long: {shapes: {shape: ["(64,1024)", "(128,32000)"], k: [1, 50], dim: 1}, backward: [true]}
  FakeQuantize:
    builder: pointwise.py
    function: fake_quantize
    short:
      - {shapes: {N: 1, C: 3, H: 512, W: 512, per_channel: false}, backward: [1]}
      - {shapes: {N: 1, C: 3, H: 512, W: 512, per_channel: true}}
    long: {shapes: {N: [1, 8], C: [8, 32], H: 256, W: 256, per_channel: [true, false]}, backward: [1]}

  matmul:
    builder: layers.py
    function: matmul
    short:
      - shapes:
          - {M: 1, N: 1, K: 1, trans_a: true, trans_b: false}
          - {M: 256, N: 256, K: 256, trans_a: false, trans_b: true}
      - {shapes: {M: 128, N: 128, K: 128, trans_a: true, trans_b: false}, backward: [all]}
    long:
      shapes: {M: [32, 512], N: [128, 512], K: 512, trans_a: [true, false], trans_b: [true, false]}
      options: {dtype: [torch.float32, torch.bfloat16]}
      backward: [all]
  bmm:
    builder: layers.py
    function: bmm
    short:
      shapes: [{B: 2, M: 1, N: 8, K: 2}, {B: 128, M: 64, N: 32, K: 64}]
      options: {dtype: torch.float32}
    long:
      shapes: {B: [8, 128], M: [64, 256], N: 128, K: 64}
      options: {dtype: [torch.float32, torch.bfloat16]}
      backward: [all]
  addmm:
    builder: layers.py
    function: addmm
    short: {shapes: {M: 64, N: 64, K: 64}, backward: [all]}
    long: {shapes: {M: [8, 512], N: [64, 512], K: [256, 1024]}, backward: [all, 1, 2, 3]}
  linear:
    builder: layers.py
    function: linear
    short: {shapes: {N: 16, IN: 512, OUT: 256}, backward: [true]}
    long: {shapes: {N: [32, 512], IN: [128, 1024], OUT: [64, 4096]}, backward: [true]}
  Conv1d:
    builder: layers.py
    function: conv1d
    short:
      shapes:
        - {IC: 128, OC: 256, kernel: 3, stride: 1, N: 1, L: 64}
        - {IC: 256, OC: 256, kernel: 3, stride: 2, N: 4, L: 64}
    long:
      shapes: {IC: [128, 512], OC: [128, 512], kernel: 3, stride: [1, 2], N: 8, L: 128}
      backward: [true]
  Conv2d:
    builder: layers.py
    function: conv2d
    short: &one_convolution
      shapes: {IC: 256, OC: 256, kernel: 3, stride: 1, N: 1, H: 16, W: 16, G: 1, pad: 0}
      backward: [true]
    long: &convolutions
      shapes: {IC: [64, 256], OC: 128, kernel: [1, 3], stride: [1, 2], N: 4, H: 32, W: 32, G: 1, pad: 0}
      options: {channels_last: [true, false]}
      backward: [true]
  ConvTranspose2d:
    {builder: layers.py, function: conv_transpose2d, short: *one_convolution, long: *convolutions}
  batchnorm:
    builder: layers.py
    function: batch_norm
    short:
      shapes: {M: 1, N: 256, K: 3136}
      options: {training: [true, false], cudnn: false}
      backward: [all]
    long:
      shapes: {M: [2, 32], N: [64, 512], K: [49, 784]}
      options: {training: [true, false], cudnn: [true, false]}
      backward: [all]
  layernorm:
    builder: layers.py
    function: layer_norm
    short: &one_sequence {shapes: {dims: "(32,8,16)"}, backward: [true]}
    long: &sequences
      shapes: {dims: ["(1,8,16)", "(8,128,768)", "(64,128,56,56)"]}
      options: {dtype: [torch.float32, torch.bfloat16]}
      backward: [true]
  rmsnorm: {builder: layers.py, function: rms_norm, short: *one_sequence, long: *sequences}
  groupnorm:
    builder: layers.py
    function: group_norm
    short: {shapes: {dims: "(32,8,56,56)", num_groups: 4}, backward: [true]}
    long: {shapes: {dims: ["(32,8,16)", "(8,256,32,32)"], num_groups: [2, 8]}, backward: [true]}
  instancenorm:
    builder: layers.py
    function: instance_norm
    short: {shapes: {dims: "(32,8,56,56)"}}
    long: {shapes: {dims: ["(32,8,16)", "(8,256,32,32)"]}, backward: [true]}
  MaxPool2d:
    builder: layers.py
    function: max_pool2d
    short: &one_window {shapes: {kernel: "[3,1]", stride: "[2,1]", N: 1, C: 16, H: 32, W: 32}}
    long: &windows
      shapes: {kernel: ["[2,2]", "[3,3]"], stride: "[2,2]", N: [1, 16], C: 64, H: 56, W: 56}
      options: {channels_last: [true, false]}
      backward: [true]
  AvgPool2d: {builder: layers.py, function: avg_pool2d, short: *one_window, long: *windows}
  attention:
    builder: layers.py
    function: attention
    short:
      shapes: {B: 2, heads: 4, length: 128, D: 32, causal: [true, false]}
      options: {dtype: torch.float32}
      backward: [all]
    long:
      shapes: {B: [1, 8], heads: 12, length: [128, 1024], D: 64, causal: [true, false]}
      options: {dtype: [torch.float32, torch.bfloat16]}
      backward: [all]

  as_strided:
    builder: movement.py
    function: as_strided
    short:
      shapes:
        - {M: 8, N: 8, size: "(2,2)", stride: "(1,1)", storage_offset: 0}
        - {M: 512, N: 512, size: "(64,64)", stride: "(2,2)", storage_offset: 1}
    long:
      shapes: {M: 1024, N: 1024, size: ["(16,16)", "(128,128)"], stride: "(1,1)", storage_offset: [0, 1]}
  cat:
    builder: movement.py
    function: cat
    short: {shapes: [{sizes: "(1,1,1)", N: 2, dim: 0}, {sizes: "(512,512,2)", N: 2, dim: 1}]}
    long: {shapes: {sizes: ["(128,1024,2)", "(64,64,64)"], N: [2, 16], dim: [0, 1, 2]}, backward: [all]}
  stack:
    builder: movement.py
    function: stack
    short: {shapes: {sizes: "(512,512,2)", N: 2}, options: {dim: [0, 2]}}
    long: {shapes: {sizes: "(128,1024,2)", N: [2, 8]}, options: {dim: [0, 1, 2, 3]}}
  chunk:
    builder: movement.py
    function: chunk
    short: {shapes: {M: 256, N: 512, chunks: 2}}
    long: {shapes: {M: [128, 1024], N: [128, 1024], chunks: [2, 4]}}
  channel_shuffle:
    builder: movement.py
    function: channel_shuffle
    cpu_in_name: false
    short:
      shapes: {batch_size: 4, channels_per_group: 32, height: 32, width: 32, groups: 4}
      options: &layouts {channel_last: [true, false]}
    long:
      shapes: {batch_size: [4, 8], channels_per_group: 64, height: 64, width: 64, groups: [4, 8]}
      options: *layouts
  interpolate:
    builder: movement.py
    function: interpolate
    cpu_in_name: false
    short:
      shapes: {input_size: "(1,3,600,400)", output_size: "(240,240)"}
      options: {channels_last: [true, false], mode: [nearest, bilinear]}
    long:
      shapes: {input_size: ["(1,3,320,320)", "(2,128,64,46)"], output_size: ["(32,32)", "(256,256)"]}
      options: {channels_last: [true, false], mode: [nearest, bilinear, bicubic]}
      backward: [true]
  gather:
    builder: movement.py
    function: gather
    short: {shapes: {M: 256, N: 512, dim: 0}, backward: [true]}
    long: {shapes: {M: [128, 1024], N: [128, 1024], dim: [0, 1]}, backward: [true]}
  index_select:
    builder: movement.py
    function: index_select
    short: {shapes: {M: 256, N: 512, K: 1, dim: 1}}
    long: {shapes: {M: [128, 1024], N: 512, K: [1, 2], dim: [0, 1]}, backward: [true]}
  index_add:
    builder: movement.py
    function: index_add
    short: {shapes: {M: 256, N: 512, K: 1, dim: [0, 1]}, options: {dtype: torch.float32}, backward: [all]}
    long:
      shapes: {M: [128, 1024], N: 512, K: [1, 8], dim: [0, 1]}
      options: {dtype: [torch.float32, torch.bfloat16]}
      backward: [all]
  embedding:
    builder: movement.py
    function: embedding
    short: {shapes: {num_embeddings: 1000, embedding_dim: 64, input_size: 64}, backward: [true]}
    long:
      shapes: {num_embeddings: [1000, 50000], embedding_dim: [64, 768], input_size: [16, 4096]}
      backward: [true]
  embeddingbag:
    builder: movement.py
    function: embedding_bag
    short:
      shapes:
        {embeddingbags: 1000, dim: 64, mode: sum, input_size: 64, offset: 0, sparse: [true, false],
         include_last_offset: true}
      backward: [true]
    long:
      shapes:
        {embeddingbags: [10, 2300], dim: 64, mode: [sum, mean], input_size: [8, 64], offset: 0,
         sparse: [true, false], include_last_offset: [true, false]}
      backward: [true]
