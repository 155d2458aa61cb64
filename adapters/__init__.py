"""The home of framework integrations, installed as `kvmemory.adapters`. They import the core, never the reverse."""
