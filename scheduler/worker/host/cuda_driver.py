"""A script that prints, as JSON, what NVIDIA's driver shows to a process with this environment.

It asks CUDA, since NVML numbers cards its own way and ignores CUDA_VISIBLE_DEVICES. It is a
process of its own because CUDA reads that variable once, and then survives no fork. It makes no
context, so it disturbs nobody who is timing on a card.
"""

import json
from contextlib import suppress
from ctypes import CDLL, byref, c_char_p, c_int, create_string_buffer
from uuid import UUID

_COMPUTE_MODE = 20
_MODE_NAMES = {0: "default", 2: "prohibited", 3: "exclusive"}


class _Refused(Exception):
    pass


def _call(cuda: CDLL, function: str, *arguments: object) -> None:
    if code := getattr(cuda, function)(*arguments):
        name = c_char_p()
        cuda.cuGetErrorName(code, byref(name))
        raise _Refused(f"{function} gave {name.value.decode() if name.value else code}")


def _number(cuda: CDLL, function: str, *arguments: object) -> int:
    _call(cuda, function, byref(answer := c_int()), *arguments)
    return answer.value


def _card(cuda: CDLL, index: int) -> dict[str, object]:
    device = _number(cuda, "cuDeviceGet", index)
    uuid, address = create_string_buffer(16), create_string_buffer(32)
    # Only the second version tells the MIG instances of one card apart.
    get_uuid = "cuDeviceGetUuid_v2" if hasattr(cuda, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    _call(cuda, get_uuid, uuid, device)
    # A virtual card may have no address.
    with suppress(_Refused):
        _call(cuda, "cuDeviceGetPCIBusId", address, len(address), device)
    mode = _number(cuda, "cuDeviceGetAttribute", _COMPUTE_MODE, device)
    return {
        "uuid": str(UUID(bytes=uuid.raw)),
        "pci_address": address.value.decode().lower() or None,
        "compute_mode": _MODE_NAMES.get(mode),
    }


def _driver_version() -> str | None:
    with suppress(OSError):
        nvml, version = CDLL("libnvidia-ml.so.1"), create_string_buffer(80)
        if not (nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(version, len(version))):
            return version.value.decode()
    return None


def _describe() -> dict[str, object] | None:
    try:
        cuda = CDLL("libcuda.so.1")
    except OSError:
        return None
    found: dict[str, object] = {"version": _driver_version()}
    try:
        major, rest = divmod(_number(cuda, "cuDriverGetVersion"), 1000)
        found["newest_cuda"] = major, rest // 10
        _call(cuda, "cuInit", 0)
        found["cards"] = [_card(cuda, k) for k in range(_number(cuda, "cuDeviceGetCount"))]
    except _Refused as refusal:
        found["error"] = str(refusal)
    return found


if __name__ == "__main__":
    print(json.dumps(_describe()))
