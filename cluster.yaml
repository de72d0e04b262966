# Machines that you already have, as a Ray cluster. Edit the addresses and the user, and then,
# from this folder:
#
#     ray up cluster.yaml
#     ray submit cluster.yaml run_suite.py -- --suite smoke
#
# Never give `ray submit` its --stop flag: it shuts the head machine down.
cluster_name: benchfleet

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: []  # such as [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  # ssh_private_key: ~/.ssh/id_ed25519  # needed if there are workers, for the head to reach them

file_mounts:
  ~/benchfleet: .
rsync_exclude: [.git, .venv, .tools, results, __pycache__, ".*_cache"]

setup_commands:
  - sh ~/benchfleet/scripts/install-node.sh

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
