"""scikit-learn's estimator protocol. Its own base class would take a second to import."""

import inspect
import warnings
from typing import Any, Self

from afield.errors import AfieldError


class Estimator:
    """What `clone`, `Pipeline` and the searches ask of a classifier whose `fit` takes domains."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change the constructor's arguments."""
        if unknown := sorted(params.keys() - self.get_params()):
            raise AfieldError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}. "
                f"It has {', '.join(self.get_params())}."
            )
        vars(self).update(params)
        return self

    def set_fit_request(self, *, domains: bool | str | None = True) -> Self:
        """Say what metadata routing passes as `domains`: such as "groups", or False for nothing."""
        self._metadata_request = self._requesting(domains)  # the name that `clone` copies
        return self

    def get_metadata_routing(self) -> Any:
        """Unless told otherwise, `fit` asks for `domains`."""
        return vars(self).get("_metadata_request") or self._requesting(True)

    def _requesting(self, domains: bool | str | None) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.fit.add_request(param="domains", alias=domains)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def __repr__(self) -> str:
        usual = type(self)().get_params()
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if repr(v) != repr(usual[k]))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
        )


def warn_of_column_vector(y: Any) -> None:
    """Labels in a column are taken, with the warning that scikit-learn's own classifiers give."""
    if len(getattr(y, "shape", ())) == 2:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
