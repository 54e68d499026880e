"""Work on a Dask cluster, and on data that is too large to hold at once."""

import contextlib
from typing import Any

_NOTHING = contextlib.nullcontext()


def on_cluster(client: Any) -> contextlib.AbstractContextManager[None]:
    """Let the methods called in this block use a Dask client's workers. `None` changes nothing."""
    if client is None:
        return _NOTHING
    from partita.distributed.cluster import connected

    return connected(client)
