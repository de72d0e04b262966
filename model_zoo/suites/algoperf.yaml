description: Training steps of the eight kinds of workload in MLCommons AlgoPerf
models: [algoperf_*]
settings:
  mode: training
