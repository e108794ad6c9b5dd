"""Shares GPUs between pods, in the place of HAMi's scheduler and beside its device plugin."""

from extender._plugins.gpu_share.plugin import GPUShare

__all__ = ["GPUShare"]
