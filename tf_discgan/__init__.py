"""Discrepancy GANs, ensembles and spectrum control for Keras 3."""

import tf_discgan.backend  # isort: skip  (It must load before Keras, to turn oneDNN on.)
from tf_discgan import networks
from tf_discgan.callbacks.score_monitor import ScoreMonitor
from tf_discgan.callbacks.spectrum_monitor import SpectrumMonitor
from tf_discgan.data.grids import grid
from tf_discgan.data.labels import Labelled
from tf_discgan.data.loading import load_images, read_images, read_labelled_images
from tf_discgan.ensemble.adagan import adagan
from tf_discgan.ensemble.edgan import EDGAN
from tf_discgan.ensemble.members import Member
from tf_discgan.ensemble.solver import Mixture, solve_mixture
from tf_discgan.evaluation.embedding import Embedding
from tf_discgan.evaluation.memorization import Memorization, measure_memorization
from tf_discgan.evaluation.nearest import nearest_images
from tf_discgan.evaluation.registry import get_embedding
from tf_discgan.evaluation.results import Scores
from tf_discgan.evaluation.scoring import evaluate, statistics
from tf_discgan.evaluation.statistics import Statistics
from tf_discgan.layers.base import ResampledConv2D
from tf_discgan.layers.constraints import (
    ClippedSpectrum,
    NormalizedSpectrum,
    UnitSpectrum,
    WeightClipping,
)
from tf_discgan.layers.power_iteration import SNConv2D, SNDense
from tf_discgan.layers.regularizers import DivergenceDecay, DOptimalDecay, Orthonormality
from tf_discgan.layers.spectra import capacity, layer_spectra, lipschitz_bound
from tf_discgan.layers.svd import SVDConv2D, SVDDense
from tf_discgan.losses.discrepancy import DiscrepancyLoss
from tf_discgan.losses.objectives import (
    HingeLoss,
    Losses,
    NonSaturatingLoss,
    Objective,
    WassersteinLoss,
)
from tf_discgan.losses.penalties import GradientPenalty, LipschitzPenalty, Penalty
from tf_discgan.metrics.density_coverage import density_coverage
from tf_discgan.metrics.frechet import frechet_distance
from tf_discgan.metrics.inception_score import inception_score
from tf_discgan.metrics.intervals import Estimate
from tf_discgan.metrics.kernel_distance import kernel_distance
from tf_discgan.metrics.precision_recall import precision_recall
from tf_discgan.metrics.transfer import mixture_error, transfer_bound, transfer_report
from tf_discgan.models.gan import GAN
from tf_discgan.models.sampler import Sampler
from tf_discgan.moments import discrepancy
from tf_discgan.saving import portable as _portable  # Registers the export formats.
from tf_discgan.saving.loading import load_model
from tf_discgan.transfer.adaptation import adapt
from tf_discgan.transfer.separators import zero_one_discrepancy
from tf_discgan.transfer.utility import Utility, measure_utility
