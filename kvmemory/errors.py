"""The errors that kvmemory raises on purpose. Each message names the cause and what to do about it."""


class KVMemoryError(Exception):
    """The base of every error that is not a bug."""


class InputError(KVMemoryError, ValueError):
    """An argument cannot be used as given."""


class ModelError(KVMemoryError):
    """The model is missing, damaged or not supported."""


class StoreError(KVMemoryError):
    """The store cannot be read or written."""
