# One run on Kubernetes, as a KubeRay job with a pod for each GPU.
# NOT RUN: its pod templates are checked against Kubernetes' schema, but it has never started a job.
#
# The image is yours to build: Python 3.11, g++, wget, and `pip install '.[all]'` in a checkout.
# The pods go when the job ends, so the results go to S3; the secret holds the AWS_* variables.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: benchfleet
spec:
  entrypoint: >-
    benchfleet run --suite torch-only --device cuda --workers 4 --wait-for-workers 900
    --results s3://example-bucket/benchfleet
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    # That of the image. KubeRay, from 1.6, makes a token only for a Ray that it knows to take one.
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: example/benchfleet:latest
              envFrom:
                - secretRef: {name: benchfleet-s3}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: example/benchfleet:latest
                # Whole CPUs, so that a kubelet with the static CPU policy gives the pod its own.
                resources:
                  limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
