"""A denoising autoencoder that maps each row to a low-dimensional embedding."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, cast

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from tabmend.core.errors import TabmendError
from tabmend.core.seeds import create_rng
from tabmend.embed.reconstruction import ReconstructionScore, compute_reconstruction_error
from tabmend.embed.settings import EmbedderSettings, resolve_embedder_settings
from tabmend.features.dataset import Dataset, compute_batch_size
from tabmend.features.encoding import fit_table_encoder
from tabmend.features.estimator import NetworkEstimator, NetworkState, inherit_parameter_docs
from tabmend.features.settings import resolve_validation_fraction
from tabmend.features.trainer import LearningCurve, Trainer
from tabmend.nn.devices import limit_torch_threads
from tabmend.nn.layers import build_mlp, resolve_activations
from tabmend.persistence.binding import stored_as
from tabmend.persistence.weights import Weights, get_weights, load_weights
from tabmend.preprocessing.table_encoder import TableEncoder
from tabmend.stats.folds import SplitIndices, split_by_group
from tabmend.tables.frames import convert_to_frame, convert_to_original, convert_to_source, has_column_names
from tabmend.tables.kinds import PASSTHROUGH_KINDS


@stored_as("embedder")
@dataclass(frozen=True)
class EmbedderState(NetworkState):
    """The stored state of a fitted Embedder."""

    settings: EmbedderSettings
    encoder: Weights
    decoder: Weights
    reconstruction: ReconstructionScore


@inherit_parameter_docs
@dataclass(repr=False, eq=False)
class Embedder(NetworkEstimator):
    """Learns an embedding of each row of a raw table. Missing values, categories and codes need no preprocessing.

    Parameters
    ----------
    dims
        The dimension of the embedding. By default 10, or half the number of input columns if that is less.

    Attributes
    ----------
    held_out_
        The indices of the rows that `fit` held out of scaling and training.
    reconstruction_
        Its `error` is the fraction of the variance of those rows that their embeddings do not explain.
    settings_
        The values that were used for all network options.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris(as_frame=True).data
    >>> embedder = Embedder(dims=2, epochs=20).fit(X)
    >>> embedder.transform(X).shape
    (150, 2)
    >>> embedder.reconstruction_.error < 0.25
    True
    """

    dims: int | None = None

    state_type = EmbedderState

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Train the autoencoder on `X`. `y` is ignored.

        Rows with the same value in `groups` are held out together. By default, a column of repeated ids is used.
        """
        dataset = self._prepare_training_dataset(X, groups)
        record_indices = dataset.record_indices
        groups = self._resolve_groups(X, groups, len(dataset))[record_indices]
        dataset = dataset.select_rows(record_indices)
        split_rng = create_rng(self.random_state, "embedding split")
        validation_fraction = resolve_validation_fraction(self.validation_fraction, len(dataset))
        (split,) = split_by_group(groups, validation_fraction, split_rng)
        train_indices, held_out_indices = split

        self.table_encoder_ = fit_table_encoder(dataset.select_rows(train_indices), split_rng, is_supervised=False)
        self.settings_ = resolve_embedder_settings(self.get_params(), len(dataset), self.table_encoder_)
        self.settings_.check_size(self.table_encoder_.input_width, self.table_encoder_.output_width)
        job = partial(_train_autoencoder, self.settings_, split)
        rng = create_rng(self.random_state, "embedding")
        self.encoder_, self.decoder_, curve = self._run_job(job, dataset, self.table_encoder_, self.settings_, rng)
        self.curves_ = [curve]
        self.held_out_ = record_indices[held_out_indices]
        self.reconstruction_ = compute_reconstruction_error(
            dataset.select_rows(held_out_indices), self.table_encoder_, self._reconstruct
        )
        return self

    def inverse_transform(self, X: Any) -> Any:
        """Reconstruct the inputs from the embeddings `X`, as a pandas, NumPy or SciPy table like that of `fit`."""
        check_is_fitted(self)
        if not self.schema_.modeled_columns:
            raise TabmendError("Molecules and ingredient names cannot be decoded from embeddings. Keep the table.")
        embeddings = np.array(X, dtype=np.float32)
        if embeddings.ndim != 2 or embeddings.shape[1] != self.settings_.dims or not np.isfinite(embeddings).all():
            raise TabmendError(
                f"X must be a finite array of shape (rows, {self.settings_.dims}), as transform returns; got shape "
                f"{embeddings.shape}."
            )
        column_count = len(self.schema_.modeled_columns) + len(self.chemistry_.derived_columns)
        batches = [self.table_encoder_.decode(outputs, column_count) for outputs in self._apply_decoder(embeddings)]
        if self.table_encoder_.is_sparse:
            return sparse.vstack(batches, format="csr")
        frame = self.schema_.decode(np.concatenate(batches, dtype=float))
        return frame if hasattr(self, "feature_names_in_") else frame.to_numpy()

    def denoise(self, X: Any) -> Any:
        """Return `X` with every input cell, missing or not, reconstructed from its row's embedding."""
        reconstruction = self.inverse_transform(self._compute_embeddings(X))
        if self.table_encoder_.is_sparse or sparse.issparse(X):
            return reconstruction
        source = convert_to_source(X)
        if has_column_names(X):
            names = self.schema_.match_modeled_names(source.column_names)
        else:
            named_columns = zip(source.column_names, self.schema_.columns, strict=False)
            names = [name for name, column in named_columns if column.kind not in PASSTHROUGH_KINDS]
        frame = convert_to_frame(reconstruction).set_axis(names, axis=1)
        # A column that was empty in training has no reconstruction, and keeps its values.
        changes = {str(name): values for name, values in frame.items() if values.count()}
        return convert_to_original(source.with_values(changes))

    def _compute_embeddings(self, X: Any) -> np.ndarray:
        """Like `transform`, but always an array, whatever `set_output` has selected."""
        return self._apply_network(self._prepare_dataset(X), self.encoder_)

    def _apply_decoder(self, embeddings: np.ndarray) -> Iterator[Tensor]:
        """Yield the reconstruction of each batch of `embeddings`, in the units of the network."""
        for batch in torch.from_numpy(embeddings).split(compute_batch_size(self.table_encoder_.input_width)):
            with limit_torch_threads(self.n_jobs), torch.no_grad():
                reconstruction = self.table_encoder_.activate_outputs(self.settings_.loss, self.decoder_(batch))
            yield reconstruction

    def _reconstruct(self, dataset: Dataset) -> Tensor:
        return torch.cat(list(self._apply_decoder(self._compute_embeddings(dataset))))

    @property
    def _feature_count(self) -> int:
        return self.settings_.dims

    def _create_state(self, **shared_fields: Any) -> EmbedderState:
        return EmbedderState(
            settings=self.settings_,
            encoder=get_weights(self.encoder_),
            decoder=get_weights(self.decoder_),
            reconstruction=self.reconstruction_,
            **shared_fields,
        )

    def _restore_networks(self, state: EmbedderState) -> None:
        self.settings_ = state.settings
        self.reconstruction_ = state.reconstruction
        self.encoder_, self.decoder_ = _build_autoencoder(self.settings_, self.table_encoder_)
        load_weights(self.encoder_, state.encoder)
        load_weights(self.decoder_, state.decoder)


def _build_autoencoder(settings: EmbedderSettings, table_encoder: TableEncoder) -> tuple[nn.Sequential, nn.Sequential]:
    """Return the encoder, and a decoder that mirrors it."""
    hidden = list(settings.hidden)
    activations = resolve_activations(settings.activation, len(hidden))
    encoder_widths = [table_encoder.input_width, *hidden, settings.dims]
    decoder_widths = [settings.dims, *hidden[::-1], table_encoder.output_width]
    encoder = build_mlp(encoder_widths, activations, settings.batch_norm, settings.dropout, table_encoder.is_sparse)
    decoder = build_mlp(decoder_widths, activations[::-1], settings.batch_norm, settings.dropout)
    return encoder, decoder


def _train_autoencoder(
    settings: EmbedderSettings, split: SplitIndices, trainer: Trainer
) -> tuple[nn.Sequential, nn.Sequential, LearningCurve]:
    table_encoder = trainer.table_encoder
    encoder, decoder = _build_autoencoder(settings, table_encoder)
    autoencoder = nn.Sequential(encoder, decoder)
    *decoder_layers, output_layer = decoder
    hidden_layers = nn.Sequential(encoder, *decoder_layers)

    def compute_loss(row_indices: np.ndarray) -> Tensor:
        batch = trainer.dataset[row_indices]
        hidden = hidden_layers(table_encoder.encode(batch, trainer.create_noise(autoencoder, settings.noise_level)))
        return table_encoder.compute_loss(settings.loss, cast(nn.Linear, output_layer), hidden, batch)

    # There is no early stopping: the held-out rows are scored, so they must not take part in model selection.
    curve = trainer.train_network(
        autoencoder,
        compute_loss,
        split,
        epochs=settings.epochs,
        learning_rate=settings.learning_rate,
        label="Training the autoencoder",
    )
    return encoder.cpu(), decoder.cpu(), curve
