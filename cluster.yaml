# Machines that you already have, as a Ray cluster. Edit the addresses and the user, and then,
# from this folder:
#
#     ray up cluster.yaml
#     ray submit cluster.yaml run_suite.py -- --suite smoke
#
# Never give `ray submit` its --stop flag: it shuts the head machine down.
cluster_name: benchfleet
# Without it, whoever reaches a node's ports can run code there. `ray up` ships the token.
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: []  # such as [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  # ssh_private_key: ~/.ssh/id_ed25519  # needed if there are workers, for the head to reach them

# Not the whole checkout: `ray up` reads every file under a mount, whatever rsync_exclude says,
# and a .venv is gigabytes.
file_mounts:
  ~/benchfleet/Makefile: Makefile
  ~/benchfleet/README.md: README.md
  ~/benchfleet/pyproject.toml: pyproject.toml
  ~/benchfleet/scripts: scripts
  ~/benchfleet/src: src
  ~/benchfleet/model_zoo: model_zoo
  ~/benchfleet/scheduler: scheduler
  ~/benchfleet/schemas: schemas
  # ~/benchfleet/my_zoo: my_zoo  # for --zoo benchfleet/my_zoo
rsync_exclude: [__pycache__, "*.egg-info"]

setup_commands:
  - sh ~/benchfleet/scripts/install-node.sh

head_start_ray_commands:
  - ray stop
  # Autoscaler v2 counts the head among the workers, and so leaves one of worker_ips unused.
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
