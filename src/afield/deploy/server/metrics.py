"""What /metrics tells Prometheus. Every label has a bounded set of values."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from afield.deploy.server.domains import Domains
from afield.deploy.server.intake import Intake

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics:
    """Counts as things happen; reads the queue and the domains when it is scraped."""

    def __init__(self, intake: Intake, domains: Domains) -> None:
        self.registry = own = CollectorRegistry()
        self.requests = Counter(
            "afield_requests", "Requests answered.", ["route", "status"], registry=own
        )
        self.seconds = Histogram(
            "afield_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, registry=own
        )
        self.predictions = Counter(
            "afield_predictions", "Inputs labelled, by class.", ["label"], registry=own
        )
        self.batch_rows = Histogram(
            "afield_batch_rows", "Rows in a batch.", buckets=_ROWS, registry=own
        )
        own.register(_Present(intake, domains))
        ProcessCollector(registry=own)


class _Present(Collector):
    """Built anew at each scrape, so that a domain's series go when it is reset."""

    def __init__(self, intake: Intake, domains: Domains) -> None:
        self._intake, self._domains = intake, domains

    def collect(self) -> Iterator[Metric]:
        summaries = self._domains.summaries.values()
        yield GaugeMetricFamily(
            "afield_queue_requests", "Requests waiting or running.", self._intake.requests
        )
        yield GaugeMetricFamily("afield_domains", "Domains that are kept.", len(summaries))
        yield CounterMetricFamily(
            "afield_failed_saves", "Failures to write the state.", self._domains.failed_saves
        )
        drift = GaugeMetricFamily(
            "afield_domain_drift", "Recent rows' distance from the source.", labels=["domain"]
        )
        rows = CounterMetricFamily("afield_domain_rows", "Inputs learnt from.", labels=["domain"])
        for summary in summaries:
            drift.add_metric([summary.metric_label], summary.drift)
            rows.add_metric([summary.metric_label], summary.rows)
        yield from (drift, rows)
