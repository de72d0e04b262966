# GPU nodes on AWS that come when a run asks for them, and go when idle.
# NOT RUN: this file is checked against Ray's schema, but has never started a cluster.
#
# Set an image with NVIDIA drivers, Python 3.11, make and g++. Set a security group that admits SSH
# from your own address alone, and all traffic from its members. Then, from the project's root:
#
#     ray up examples/cluster-aws.yaml
#     ray submit examples/cluster-aws.yaml run_suite.py -- --suite torch-only --device cuda --workers 4
#     ray down examples/cluster-aws.yaml
cluster_name: benchfleet
# Without it, whoever reaches a node's ports can run code there. `ray up` ships the token.
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  # Else Ray only stops a node that it no longer needs, and its disk is still billed.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No cores are offered, so nothing is timed beside the driver.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image ami-REPLACE
      # The group that Ray would make in its place opens SSH to everyone.
      SecurityGroupIds: &groups [sg-REPLACE]
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, DeleteOnTermination: true}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g5.4xlarge
      ImageId: *image
      SecurityGroupIds: *groups
      BlockDeviceMappings: *disk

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
head_setup_commands:
  - python -m pip install boto3
