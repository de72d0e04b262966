from benchfleet.scheduler.worker.host.speed_variables import speed_variables


def test_what_changes_speed_is_kept_with_its_value():
    kept = {
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "CUDA_LAUNCH_BLOCKING": "1",
        "CUDA_MODULE_LOADING": "EAGER",
        "NVIDIA_TF32_OVERRIDE": "0",
        "PYTORCH_ALLOC_CONF": "backend:cudaMallocAsync",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
        "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1",
    }
    idle = dict.fromkeys(("HOME", "CUDA_VISIBLE_DEVICES", "CUDA_HOME", "CUDA_CACHE_PATH"), "1")
    assert speed_variables(idle | kept) == kept


def test_no_secret_is_kept_whatever_it_is_called():
    secrets = {
        "HF_TOKEN": "hf_abc",
        "CUDA_LICENSE_KEY": "1234",
        "TRITON_PASSWORD": "1234",
        "CUDA_MIRROR": "https://me:swordfish@mirror.example",
        "NCCL_LOGIN": "swordfish",
    }
    assert speed_variables(secrets) == {"CUDA_MIRROR": "(set)", "NCCL_LOGIN": "(set)"}


def test_a_row_has_the_variables_of_its_case_process(plain_worker):
    env = {"NVIDIA_TF32_OVERRIDE": "0", "CUDA_API_TOKEN": "swordfish"}
    row = plain_worker.measure(backend="eager", env=env)
    assert {"NVIDIA_TF32_OVERRIDE=0", "OMP_NUM_THREADS=1"} <= set(row.speed_variables)
    assert "swordfish" not in str(row.speed_variables)
