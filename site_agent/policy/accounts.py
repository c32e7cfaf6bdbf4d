"""The agent's open quotas, and its view of how each table relates to those served before."""

import hmac

import structlog

from site_agent.config import SiteConfig
from site_agent.datasets import DatasetSnapshot
from site_agent.policy.job_rules import JobPolicy
from site_agent.policy.lineage import DatasetLineage
from site_agent.policy.quota import CohortQuota
from site_agent.policy.records import QuotaRecords
from site_agent.policy.request_rules import QuotaMeter, QuotaUsage
from site_agent.policy.usage import LOW_QUOTA_PERCENT, QuotaLimits
from site_agent.state import SiteStateDirectory
from site_agent.versions import ServedTable

log = structlog.get_logger()


class QuotaAccounts:
    """`percent_left` holds each dataset's quotas as last computed. Any thread may read it."""

    def __init__(self, state: SiteStateDirectory) -> None:
        self.percent_left: dict[str, dict[str, int]] = {}
        self._state, self._records = state, QuotaRecords(state)
        self._quotas: dict[str, CohortQuota] = {}
        self._lineages: dict[str, DatasetLineage] = {}  # The latest of each dataset.
        self._served_tables: dict[tuple[str, str], tuple[str, ServedTable]] = {}

    def maintain_records(self) -> None:
        """Pause the site if any record was deleted, and otherwise renew the quotas when due."""
        config = self._state.load_config()
        if self._records.has_lost_files():
            self._quotas, self._served_tables = {}, {}
            if not config.paused:
                self._state.pause_site()
                self._state.open_audit_log().append_record("paused", cause="budgets/ lost files")
                log.error("paused, because files in budgets/ are lost; run `orion site doctor`")
        elif self._records.renew_if_due(config.budget_renewal_days):
            self._quotas = {}
            log.info("quotas renewed")

    def compare_snapshot(
        self, name: str, config: SiteConfig, snapshot: DatasetSnapshot
    ) -> ServedTable:
        """Return the table's lineage. It is final, and so cached, once the table is served."""
        content, key = snapshot.content, (name, snapshot.content.rows_file.name)
        version, served = self._served_tables.get(key, ("", None))
        if not served or version != snapshot.version or not served.is_served:
            served = content.find_lineages(self._state, config)
            self._served_tables[key] = snapshot.version, served
        self._lineages[name] = served.source
        return served

    def open_meter(
        self, policy: JobPolicy, snapshot: DatasetSnapshot, served: ServedTable
    ) -> QuotaMeter:
        """Datasets of the same patients share one quota."""
        name, loaded = served.source.quota_name, {q.name: q for q in self._quotas.values()}
        quota = loaded.get(name) or CohortQuota(self._state.quota_directory, name)
        self._quotas[policy.dataset_name] = quota
        # The same request has another response for another version, so it counts again.
        secret = hmac.digest(self._state.secret, snapshot.version.encode(), "sha256")
        limits = QuotaLimits.from_lineage(policy.config, policy.dataset_name, served.source)
        return QuotaMeter(policy, snapshot.site.table, quota, secret, limits)

    def record_release(
        self, snapshot: DatasetSnapshot, served: ServedTable, usages: list[QuotaUsage]
    ) -> None:
        """Store that a response about `snapshot` is about to leave the site."""
        served.mark_served()
        if not snapshot.has_saved_rows:
            snapshot.content.save_rows()
            snapshot.has_saved_rows = True
        for usage in usages:
            usage.ledger.add_keys(usage.new_keys)
        self._records.extend_index()

    def update_levels(self, config: SiteConfig) -> None:
        """Recompute `percent_left`, and warn as a quota gets low."""
        for name in self._lineages.keys() & config.datasets.keys():
            lineage = self._lineages[name]
            limits = QuotaLimits.from_lineage(config, name, lineage)
            levels = limits.compute_percent_left(self._state.quota_directory, lineage.quota_name)
            for key, left in levels.items():
                if left < LOW_QUOTA_PERCENT <= self.percent_left.get(name, {}).get(key, 100):
                    log.warning("a quota is low", dataset=name, key=key, percent_left=left)
            self.percent_left[name] = levels
