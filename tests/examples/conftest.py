"""The examples run on the same GPUs as the launcher's tests."""

from inject.conftest import fake_cuda, gpu

__all__ = ["fake_cuda", "gpu"]
