"""A device that is not the CPU, for machines that have no other.

Its tensors hide real ones. It is as strict as CUDA about mixing devices and as MPS about float64 and sparse
tensors, and it counts the times that the host waits for it. Importing this changes torch for good.
"""

import torch
from torch.utils import _pytree as pytree
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
waits = 0


class _Module(_DummyBackendModule):
    """The device draws from the CPU's generator, so that runs on the two can be compared."""

    def synchronize(self):
        pass

    def get_amp_supported_dtype(self):
        return []

    def get_rng_state(self, device):
        return torch.get_rng_state()

    def set_rng_state(self, state, device):
        torch.set_rng_state(state)


_setup_privateuseone_for_python_backend("pretend", _Module())
DEVICE = torch.device("pretend", 0)
_Generator = torch.Generator
torch.Generator = type("Generator", (_Generator,), {"__new__": lambda cls, device="cpu": _Generator()})

_TAKE_HOST_INDICES = (
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
)
_WAIT = (aten._local_scalar_dense.default, aten.nonzero.default, aten._unique2.default)


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, real):
        assert real.dtype != torch.float64 and not real.is_sparse
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, real.shape, real.stride(), real.storage_offset(), dtype=real.dtype, device=DEVICE
        )
        tensor.real_values = real
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"Pretend({self.real_values})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, args, kwargs=None):
        return _run(operation, *args, **kwargs or {})


def _run(operation, *args, **kwargs):
    global waits
    checked = (args[0], args[2:]) if operation in _TAKE_HOST_INDICES else (args, kwargs)
    on_host = [t for t in pytree.tree_leaves(checked) if isinstance(t, torch.Tensor) and t.is_cpu]
    if operation is not aten.copy_.default and any(t.dim() or "fused" in str(operation) for t in on_host):
        raise RuntimeError(f"{operation} got tensors on two devices")
    leaves = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
    waits += leaves or operation in _WAIT
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    real_args, real_kwargs = pytree.tree_map_only(Pretend, lambda t: t.real_values, (args, kwargs))
    result = operation(*real_args, **real_kwargs)
    if operation._schema.is_mutable and result is not None and isinstance(args[0], torch.Tensor):
        return args[0]
    return result if leaves else pytree.tree_map_only(torch.Tensor, Pretend, result)


_library = torch.library.Library("aten", "IMPL")
for _factory in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start_step,
):
    _library.impl(_factory, lambda *a, _f=_factory, **k: _run(_f, *a, **k), "PrivateUse1")
_library.impl(
    "_copy_from", lambda source, target, _=False: _run(aten.copy_.default, target, source), "PrivateUse1"
)
