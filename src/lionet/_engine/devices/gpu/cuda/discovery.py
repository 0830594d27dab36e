"""Finding CUDA devices, and opening one with its vendor libraries."""

from lionet._engine.devices.gpu.cuda.cublas import CuBLAS
from lionet._engine.devices.gpu.cuda.cudnn import CuDNN
from lionet._engine.devices.gpu.cuda.driver import CudaDriver, load_cuda
from lionet._engine.devices.gpu.cuda.nccl import Nccl
from lionet._host.errors import DeviceError


def discover() -> range:
    cuda = load_cuda()
    try:
        return range(cuda.runtime.getDeviceCount())
    except cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(
            f"CUDA finds no GPU ({error}). It needs an NVIDIA GPU, and a driver for CUDA 13; nvidia-smi shows both."
        ) from None


def count_alike() -> int:
    return len(discover())


def open_driver(index: int) -> CudaDriver:
    driver = CudaDriver(index)
    driver.libraries, driver.collectives = [CuBLAS(driver), CuDNN(driver)], Nccl(driver)
    return driver
