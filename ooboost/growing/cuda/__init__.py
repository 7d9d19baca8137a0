"""The shard that sweeps its rows on a GPU. Only `device.open_device` imports CuPy."""
