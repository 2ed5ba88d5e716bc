"""Penalties on the distance between the domains' features."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import powers, setting
from afield.training.model import TrainableModel
from afield.training.sources import Batch

_KERNEL_SCALES = (0.001, 0.01, 0.1, 1, 10, 100, 1000)


@dataclass(frozen=True, kw_only=True)
class _Alignment(Objective):
    needs: ClassVar[Needs] = Needs(sources=2, adapter=True)

    penalty: float = setting(1.0, search=powers(10, -1, 1))

    def distance(self, features: Tensor) -> Tensor:
        """The mean over pairs of domains. `features` is domains x rows x width."""
        raise NotImplementedError

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk and the distance."""
        features = model.embed(batch.inputs)
        distance = self.distance(batch.by_domain(features))
        return batch.risk(model.head(features)) + self.penalty * distance


@dataclass(frozen=True, kw_only=True)
class CORAL(_Alignment):
    """Matches means and covariances (Sun and Saenko 2016), in DomainBed's form."""

    def distance(self, features: Tensor) -> Tensor:
        """See `coral_distance`."""
        return coral_distance(features)


@dataclass(frozen=True, kw_only=True)
class MMD(_Alignment):
    """Maximum mean discrepancy under a sum of Gaussian kernels (Li et al. 2018)."""

    def distance(self, features: Tensor) -> Tensor:
        """With each row's likeness to itself counted, as in DomainBed."""
        count, rows, _ = features.shape
        flat = features.flatten(0, 1)
        products = flat @ flat.T
        lengths = products.diagonal()
        squared = (lengths[:, None] + lengths - 2 * products).clamp(min=0)
        # Past this bound a kernel is next to 0, and its tiny gradients are slow to multiply.
        exponents = squared[..., None] * squared.new_tensor(_KERNEL_SCALES)
        kernel = exponents.clamp(max=30).neg().exp().sum(dim=-1)
        return _mean_squared_distance(kernel.view(count, rows, count, rows).mean(dim=(1, 3)))


def coral_distance(features: Tensor) -> Tensor:
    """The mean squared difference of the means' entries, plus that of the covariances'.

    Covariances are compared through the rows' inner products, which are far fewer.
    """
    count, rows, width = features.shape
    means = features.mean(dim=1)
    centred = (features - means[:, None]).flatten(0, 1)
    products = (centred @ centred.T).square().view(count, rows, count, rows).sum(dim=(1, 3))
    return _mean_squared_distance(means @ means.T / width + products / ((rows - 1) * width) ** 2)


def _mean_squared_distance(products: Tensor) -> Tensor:
    """Over pairs of points, from their inner products."""
    count = len(products)
    return 2 * (count * products.trace() - products.sum()) / (count * (count - 1))
