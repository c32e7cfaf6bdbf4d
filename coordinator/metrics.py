"""Prometheus metrics. They contain no names of sites, columns or people."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_DURATION_BUCKETS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)


class CoordinatorMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.active = Gauge("orion_active", "1 if active, 0 on standby.", registry=registry)
        self.sites_connected = Gauge("orion_sites_connected", "Open streams.", registry=registry)
        self.lowest_quota = Gauge(
            "orion_site_quota_left_ratio", "The lowest of any connected site.", registry=registry
        )
        self.jobs = Gauge("orion_jobs", "Unfinished jobs.", ["state"], registry=registry)
        self.jobs_finished = Counter(
            "orion_jobs_finished", "Finished jobs.", ["state"], registry=registry
        )
        create_histogram = partial(Histogram, buckets=_DURATION_BUCKETS, registry=registry)
        self.job_seconds = create_histogram("orion_job_seconds", "Time from submission to finish.")
        self.round_seconds = create_histogram("orion_round_seconds", "Round-trip time to sites.")
        self.request_seconds = Histogram(
            "orion_request_seconds", "REST latency.", ["operation", "status"], registry=registry
        )
