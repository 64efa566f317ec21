"""Reads the posterior from a NetCDF file, as ArviZ writes one."""

from pathlib import Path

import pandas as pd

from .._validation.labels import unlabel


def read_netcdf(path: Path) -> pd.DataFrame:
    """Give the draws chain by chain, indexed by their chain."""
    import xarray

    path.stat()  # for the usual message if there is no such file
    try:
        tree = xarray.open_datatree(path)
    except (ValueError, OSError):
        import h5netcdf  # noqa: F401  (if that is what is missing, say so)

        raise ValueError(f"{path} is damaged, or is not a NetCDF file") from None
    with tree:
        values, names, rows = unlabel(str(path), tree)
        return pd.DataFrame(values, rows.get_level_values("chain"), names)
