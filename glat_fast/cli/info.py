import platform
from importlib import metadata

import glat_fast
from glat_fast.errors import UserError


def info() -> None:
    """Show versions, the instruction set, and the backend of each op."""
    import torch

    from glat_fast import _C, hardware, ops
    from glat_fast.ops.backends import cuda_problem, triton_problem

    devices = [
        torch.device("cpu"),
        *(torch.device("cuda", i) for i in range(torch.cuda.device_count())),
    ]
    rows = {
        "glat-fast": glat_fast.__version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "sentencepiece": metadata.version("sentencepiece"),
        "sacrebleu": metadata.version("sacrebleu"),
        "triton": next((d.version for d in metadata.distributions(name="triton")), "not installed")
        + (f" (unused: {problem})" if (problem := triton_problem()) else ""),
        "cuda backend": f"unused: {problem}" if (problem := cuda_problem()) else "built",
        "isa": f"{_C.isa()} (this CPU runs {', '.join(_C.supported_isas())})",
    }
    for device in devices:
        name = (
            torch.cuda.get_device_name(device)
            if device.type == "cuda"
            else f"{torch.get_num_threads()} threads"
        )
        trains, translates = (hardware.resolve_precision(None, device, t) for t in (False, True))
        rows[str(device)] = f"{name}; by default translates in {translates}, trains in {trains}"

    def backend(op: str, device: torch.device) -> str:
        try:
            return ops.resolve_backend(op, device)
        except UserError as error:
            if len(devices) == 1:
                raise
            return f"none ({error})"

    for op in ops.NAMES:
        rows[op] = ", ".join(f"{backend(op, device)} on {device}" for device in devices[:2])
    for name, value in rows.items():
        print(f"{name:<24}{value}")
