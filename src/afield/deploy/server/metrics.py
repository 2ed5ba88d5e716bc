"""What /metrics tells Prometheus. Every label has a bounded set of values."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from afield.deploy.server.domains import Domains
from afield.deploy.server.payload import class_names
from afield.predictions import Predictions

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics(Collector):
    """Counts as things happen; reads the queue and the domains when it is scraped."""

    def __init__(self, domains: Domains, queued_requests: Callable[[], int]) -> None:
        self._domains, self._queued_requests = domains, queued_requests
        self.registry = own = CollectorRegistry()
        self.requests = Counter("afield_requests", "Answered.", ["route", "status"], registry=own)
        self.seconds = Histogram(
            "afield_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, registry=own
        )
        self._labels = Counter("afield_predictions", "Inputs, by class.", ["label"], registry=own)
        self.batch_rows = Histogram("afield_batch_rows", "Batch size.", buckets=_ROWS, registry=own)
        own.register(self)
        ProcessCollector(registry=own)

    def count(self, predictions: Predictions) -> None:
        """Add to each predicted class's count."""
        names, counts = class_names(predictions.label_space), predictions.counts
        for code in counts.nonzero()[0]:
            self._labels.labels(names[code]).inc(counts[code])

    def collect(self) -> Iterator[Metric]:
        """Built anew at each scrape, so that a domain's series go when it is reset."""
        summaries, failed_saves = self._domains.summaries(), self._domains.failed_saves
        yield GaugeMetricFamily("afield_queue_requests", "In the queue.", self._queued_requests())
        yield GaugeMetricFamily("afield_domains", "Domains that are kept.", len(summaries))
        yield CounterMetricFamily("afield_failed_saves", "Failed writes of state.", failed_saves)
        drift = GaugeMetricFamily("afield_domain_drift", "Shift from source.", labels=["domain"])
        rows = CounterMetricFamily("afield_domain_rows", "Inputs learnt from.", labels=["domain"])
        for summary in summaries:
            drift.add_metric([summary.metric_label], summary.drift)
            rows.add_metric([summary.metric_label], summary.rows)
        yield from (drift, rows)
