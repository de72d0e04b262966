description: 18-layer residual image classifier
cost_s: {tiny: 27, full: 38}
default_train_bsize: 16
default_eval_bsize: 32
devices:
  NVIDIA A100-SXM4-40GB: {train_batch_size: 128, eval_batch_size: 256}
  cuda: {train_batch_size: 64, eval_batch_size: 64}
  cpu: {train_batch_size: 8, eval_batch_size: 8}
