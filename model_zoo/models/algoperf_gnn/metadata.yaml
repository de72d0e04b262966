description: Graph network for molecular properties (OGBG)
cost_s: {tiny: 25, full: 31}
builder: ../_families/algoperf_gnn.py
default_train_bsize: 64
default_eval_bsize: 64
params:
  full: {atoms: 26, bonds: 56, width: 256, rounds: 5, properties: 128}
  tiny: {atoms: 6, bonds: 10, width: 16, rounds: 1, properties: 8}
