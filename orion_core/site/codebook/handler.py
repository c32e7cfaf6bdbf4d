"""The entry point for the description and codebook requests."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from orion_core.base.arrays import Ints
from orion_core.messages.codebook import CodebookRequest, CodebookSupport, TableTagRequest
from orion_core.messages.describe import DescribeRequest, DescribeResponse
from orion_core.messages.limits import SiteLimits
from orion_core.site.codebook import description, pooling
from orion_core.site.codebook.coarsening import Coarsener
from orion_core.site.codebook.tags import compute_tag_share
from orion_core.site.codebook.tallies import TableTallies
from orion_core.site.shares import KeyedNoise, ShareContext
from orion_core.site.tables.table import Table


class CodebookHandler:
    """`seed` is the site's secret. `get_ranks` is as in TableTallies."""

    def __init__(
        self, table: Table, limits: SiteLimits, seed: int, get_ranks: Callable[[], Sequence[Ints]]
    ) -> None:
        self._table, self._limits = table, limits
        self._tallies = TableTallies(table.recorded, get_ranks)
        digest = hashlib.blake2b(hex(seed).encode(), digest_size=4).digest()
        self._seed_digest = int.from_bytes(digest)
        self._coarsener = Coarsener(1, None)
        if limits.controls_disclosure:
            # The key ignores the table, since a study or `exclude` would give it a new version.
            key = hashlib.sha256(ascii(("codebook", seed, table.site)).encode()).digest()
            self._coarsener = Coarsener(limits.min_category, KeyedNoise(key))

    def describe_table(self, request: DescribeRequest) -> DescribeResponse:
        arguments = self._table, self._tallies, self._limits, self._coarsener
        response = description.describe_table(request, *arguments)
        return replace(response, seed_digest=self._seed_digest)

    def count_support(self, request: CodebookSupport) -> Ints:
        return pooling.count_codebook_support(request, self._tallies)

    def compute_share(
        self, request: CodebookRequest | TableTagRequest, context: ShareContext
    ) -> Ints:
        site, min_rows = self._table.site, self._limits.min_rows
        if isinstance(request, TableTagRequest):
            return compute_tag_share(
                request, site, self._table.recorded, context.group.key, min_rows
            )
        coarsener = replace(self._coarsener, min_count=context.min_count)
        return pooling.compute_codebook_share(request, site, self._tallies, context, coarsener)
