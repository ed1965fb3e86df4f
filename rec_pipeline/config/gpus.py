"""Which of this machine's GPUs the installed builds of torch and fbgemm can use. Neither is imported."""

import ctypes
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path

_CAPABILITY_ATTRIBUTES = (75, 76)  # CUDA's attribute ids of the major and minor compute capability.
_FBGEMM_CUDA = 13


@dataclass(frozen=True)
class Gpus:
    capabilities: tuple[float, ...] = ()
    """The compute capability of each GPU that torch can use, such as 8.6."""
    obstacle: str | None = None
    """Why torch can use none, although the driver shows some."""


@cache
def find_gpus() -> Gpus:
    if not (built_for := _torch_cuda()):
        return Gpus()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Gpus()
    count, version, device, part = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return Gpus()
    driver.cuDriverGetVersion(ctypes.byref(version))
    if version.value // 1000 < built_for:  # A driver runs every minor release of its own major one.
        return Gpus(
            obstacle=f"NVIDIA's driver supports CUDA {version.value // 1000}.{version.value % 1000 // 10}, "
            f"and torch was built for CUDA {built_for}. Update the driver, or install an older CUDA's torch"
        )

    def attribute(number: int) -> int:
        driver.cuDeviceGetAttribute(ctypes.byref(part), number, device)
        return part.value

    capabilities = []
    for index in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), index)
        capabilities.append(float("{}.{}".format(*map(attribute, _CAPABILITY_ATTRIBUTES))))
    if built_for >= 13 and min(capabilities) < 7.5:
        return Gpus(
            obstacle=f"This torch was built for CUDA {built_for}, which has dropped compute capability "
            f"{min(capabilities)}. Install CUDA 12's torch, or hide that GPU with CUDA_VISIBLE_DEVICES"
        )
    return Gpus(tuple(capabilities))


def gpu_count() -> int:
    return len(find_gpus().capabilities)


def fbgemm_obstacle() -> str | None:
    """Why the installed fbgemm cannot run on the GPUs that torch can use here, if that is known."""
    builds = ("fbgemm-gpu", "fbgemm-gpu-cpu")
    versions = {build: found.version for build in builds for found in metadata.distributions(name=build)}
    if not gpu_count() or not versions:
        return None
    if "fbgemm-gpu" not in versions:
        return "fbgemm-gpu-cpu is installed, which has no kernels for a GPU"
    if "+" in (version := versions["fbgemm-gpu"]):  # Such as 1.8.0+cu126, with other kernels than PyPI's.
        return None
    if _torch_cuda() != _FBGEMM_CUDA:
        return f"fbgemm-gpu {version} needs CUDA {_FBGEMM_CUDA}, and torch was built for CUDA {_torch_cuda()}"
    # It has sm_80, which runs on every 8.x, and sm_90a and sm_100a, which run on nothing later.
    if others := [one for one in find_gpus().capabilities if int(one) != 8 and one not in (9.0, 10.0)]:
        return f"fbgemm-gpu {version} has kernels for compute capability 8.x, 9.0 and 10.0, not {others[0]}"
    return None


def _torch_cuda() -> int | None:
    """The major release of CUDA that torch was built for."""
    torch = find_spec("torch")
    release = torch and torch.origin and run_path(str(Path(torch.origin).with_name("version.py")))["cuda"]
    return int(release.partition(".")[0]) if release else None
