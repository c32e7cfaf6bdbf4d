"""Tags by which the coordinator finds one table, or most of its rows, at two sites."""

import hmac

import numpy as np

from orion_core.base.arrays import Ints
from orion_core.base.names import fold_name
from orion_core.messages.codebook import ROW_TAG_COUNT, TableTagRequest
from orion_core.site.tables.fingerprint import hash_rows
from orion_core.site.tables.table import RecordedTable

# Two sites could have the same table by chance if it had fewer distinct rows.
_MIN_DISTINCT_ROWS = 10
# With this fraction of distinct rows, chance puts up to 40% of them in another site's table,
_MIN_DISTINCT_FRACTION = 0.8
# and with this fraction, 2%.
_UNIQUE_FRACTION = 0.99


def compute_tag_share(
    request: TableTagRequest, site: str, table: RecordedTable, key: bytes, min_rows: int
) -> Ints:
    """Return zeros, but for the site's own tags. A site below `min_rows` tags no rows."""
    share = np.zeros((len(request.sites), 2 + ROW_TAG_COUNT), np.int64)
    if site not in request.sites:
        return share.ravel()

    def compute_tag(*item: object) -> int:
        return int.from_bytes(hmac.digest(key, ascii(("table tag", *item)).encode(), "sha256")[:7])

    names, seed = sorted(table.column_indices, key=fold_name), compute_tag("seed")
    hashes = np.concatenate(
        [
            hash_rows(partition.read_columns(names), np.full(partition.row_count, seed, np.uint64))
            for partition in table.partitions
        ]
    )
    distinct, own = np.unique(hashes, sorted=False), share[request.sites.index(site)]
    if len(distinct) >= _MIN_DISTINCT_ROWS:
        own[0] = compute_tag("table", int(hashes.sum()))
    if len(distinct) >= max(_MIN_DISTINCT_FRACTION * len(hashes), ROW_TAG_COUNT, min_rows):
        least = np.partition(distinct, ROW_TAG_COUNT - 1)[:ROW_TAG_COUNT]
        own[1] = len(distinct) >= _UNIQUE_FRACTION * len(hashes)
        own[2:] = sorted(compute_tag("row", value) for value in least.tolist())
    return share.ravel()
