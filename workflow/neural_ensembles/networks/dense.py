"""Forward and backward passes of dense networks, as matrix products over blocks of rows."""

from typing import NamedTuple

import numpy as np

from neural_ensembles.networks import embeddings, vector_math
from neural_ensembles.networks.embeddings import EmbeddingLayout, TablePositions
from neural_ensembles.networks.losses import LossSpec, add_ncl_penalty, compute_row_losses
from neural_ensembles.networks.simd import fma, get_rows, get_view, reduce_sum, store
from neural_ensembles.networks.vector_math import BLOCK_SIZE, broadcast, load, multiply_blocks
from neural_ensembles.utils.jit import in_place_kernel, inline, routine, view

# The columns of a layer table. FAN_IN includes the bias; STRIDE is WIDTH padded for SIMD.
FAN_IN, WIDTH, STRIDE, FIRST_WEIGHT, FIRST_UNIT, ACTIVATION = range(6)
MAX_DOT_PRODUCT_WIDTH = 3  # for so few units, a matrix product would mostly compute padding


class Workspace(NamedTuple):
    """The kernels' view of an `Architecture`, and scratch memory for one ensemble."""

    layers: np.ndarray  # the layer table
    layout: EmbeddingLayout
    loss: LossSpec
    units: np.ndarray  # [member, unit, row]; a row of ones after each layer feeds the biases
    derivatives: np.ndarray  # [member, unit, row], of the activations
    errors: np.ndarray  # [unit, row]
    ensemble: np.ndarray  # [output, row]: the mean output, then the gradient of its loss
    transposed: np.ndarray  # one layer's units or errors, as a flat [row, unit]
    tables: np.ndarray  # [member, table row, unit]
    positions: TablePositions


class Blocks(NamedTuple):
    """Data rows in block layout, with weights that sum to 1."""

    x: np.ndarray  # [block, input, row]
    y: np.ndarray  # [block, output, row]
    row_weights: np.ndarray  # [block, row]


@view
def _get_layer(values: np.ndarray, layer: int, work: Workspace) -> np.ndarray:
    """Return one layer's `[input, unit]` matrix within a network's weights or gradient."""
    shape = work.layers[layer, FAN_IN], work.layers[layer, STRIDE]
    return get_view(values, (work.layers[layer, FIRST_WEIGHT],), shape)


@view
def _get_embedding_rows(values: np.ndarray, work: Workspace) -> np.ndarray:
    row_count, stride = work.tables.shape[1:]
    return get_view(values, ((work.layers[0, FAN_IN] - row_count) * stride,), (row_count, stride))


@inline
def _run_forward(weights: np.ndarray, block: np.ndarray, member: int, work: Workspace) -> None:
    layers, units, table = work.layers, work.units[member], work.tables[member]
    dense_count = layers[0, FAN_IN] - len(table)  # the dense inputs and the bias
    if len(table):
        transposed = get_view(work.transposed, (0,), (BLOCK_SIZE, layers[0, STRIDE]))
        vector_math.fill_zeros(get_view(transposed, (0,), (transposed.size,)))
        embeddings.apply_table(table, work.positions, transposed, False)
        vector_math.transpose_block(transposed, get_rows(units, 0, layers[0, STRIDE]))
        store(units, (layers[0, WIDTH],), broadcast(1.0))
    inputs = get_rows(block, 0, dense_count)
    for layer in range(len(layers)):
        start, width = layers[layer, FIRST_UNIT], layers[layer, WIDTH]
        matrix, activation = _get_layer(weights, layer, work), layers[layer, ACTIVATION]
        has_embeddings = layer == 0 and len(table) > 0
        multiply_blocks(matrix.T, inputs, get_rows(units, start, width), has_embeddings)
        for unit in range(start, start + width):
            output, derivative = vector_math.apply_activation(load(units, (unit,)), activation)
            store(units, (unit,), output)
            store(work.derivatives, (member, unit), derivative)
        inputs = get_rows(units, start, width + 1)
    for k in range(work.layout.offset_count):
        unit = layers[-1, FIRST_UNIT] + k
        store(units, (unit,), load(units, (unit,)) + load(block, (dense_count + k,)))


@inline
def _run_backward(
    weights: np.ndarray, gradient: np.ndarray, block: np.ndarray, member: int, work: Workspace
) -> None:
    """Backpropagate the output errors in `work.errors` through a member, adding to `gradient`."""
    layers, errors = work.layers, work.errors
    for layer in range(len(layers) - 1, -1, -1):
        start, width = layers[layer, FIRST_UNIT], layers[layer, WIDTH]
        for unit in range(start, start + width):
            store(errors, (unit,), load(errors, (unit,)) * load(work.derivatives, (member, unit)))
        layer_errors, stride = get_rows(errors, start, width), layers[layer, STRIDE]
        if layer:
            lower_start, fan_in = layers[layer - 1, FIRST_UNIT], layers[layer, FAN_IN]
            inputs = get_rows(work.units[member], lower_start, fan_in)
            lower_errors = get_rows(errors, lower_start, fan_in - 1)
            multiply_blocks(_get_layer(weights, layer, work), layer_errors, lower_errors, False)
        else:
            inputs = get_rows(block, 0, layers[0, FAN_IN] - work.tables.shape[1])
        layer_gradient = get_view(gradient, (layers[layer, FIRST_WEIGHT],), (len(inputs), stride))
        transposed = get_view(work.transposed, (0,), (BLOCK_SIZE, stride))
        if layer and width <= MAX_DOT_PRODUCT_WIDTH:
            vector_math.add_dot_products(inputs, layer_errors, layer_gradient)
        else:
            vector_math.transpose_block(layer_errors, transposed)
            multiply_blocks(inputs, transposed, layer_gradient, True)
        if layer == 0 and len(work.positions.rows):
            table_gradient = _get_embedding_rows(gradient, work)
            embeddings.apply_table(table_gradient, work.positions, transposed, True)


@inline
def _compute_block_loss(
    weights: np.ndarray, gradient: np.ndarray, blocks: Blocks, b: int, lam: float, work: Workspace
) -> float:
    """Return block b's part of the loss, and add to the gradients of the layers and tables."""
    block, y, row_weights = blocks.x[b], blocks.y[b], load(blocks.row_weights, (b,))
    member_count, first_output = len(weights), work.layers[-1, FIRST_UNIT]
    embeddings.split_positions(block, work.layout, work.positions)
    for m in range(member_count):
        _run_forward(weights[m], block, m, work)
    loss = broadcast(0.0)
    if lam != 0:
        for k in range(len(y)):
            total = broadcast(0.0)
            for m in range(member_count):
                total = total + load(work.units, (m, first_output + k))
            store(work.ensemble, (k,), total / member_count)
        loss = compute_row_losses(work.loss, work.ensemble, y, work.ensemble) * lam
    errors = get_rows(work.errors, first_output, len(y))
    for m in range(member_count):
        outputs = get_rows(work.units[m], first_output, len(y))
        member_loss = compute_row_losses(work.loss, outputs, y, errors)
        loss = fma(member_loss, (1 - lam) / member_count, loss)
        if len(gradient):
            for k in range(len(y)):
                error = load(errors, (k,))
                error = add_ncl_penalty(error, error, load(work.ensemble, (k,)), lam)
                store(errors, (k,), error * row_weights)
            _run_backward(weights[m], gradient[m], block, m, work)
    return reduce_sum(loss * row_weights)


@routine
def compute_mean_loss(
    weights: np.ndarray, gradient: np.ndarray, blocks: Blocks, lam: float, work: Workspace
) -> float:
    """Return the NCL loss, averaged over members and rows. With λ = 1 it is the ensemble's loss.

    Unless `gradient` is empty, it is set to the gradient of the loss summed over members.
    """
    for m in range(len(weights)):
        embeddings.build_table(_get_embedding_rows(weights[m], work), work.layout, work.tables[m])
    for m in range(len(gradient)):
        vector_math.fill_zeros(gradient[m])
    loss = 0.0
    for b in range(len(blocks.x)):
        loss += _compute_block_loss(weights, gradient, blocks, b, lam, work)
    for m in range(len(gradient)):
        embeddings.backpropagate_table(_get_embedding_rows(gradient[m], work), work.layout)
    return loss


@in_place_kernel
def compute_outputs(
    weights: np.ndarray,
    X: np.ndarray,
    rows: np.ndarray,
    blocks: np.ndarray,
    work: Workspace,
    outputs: np.ndarray,
) -> None:
    """Fill `outputs[network, output, row]` for `X[rows]`. Rows are padded to whole blocks."""
    layout, first_output = work.layout, work.layers[-1, FIRST_UNIT]
    for b in range(len(blocks)):
        block_rows = rows[b * BLOCK_SIZE : (b + 1) * BLOCK_SIZE]
        embeddings.gather_inputs(X, block_rows, layout, blocks[b])
    for m in range(len(weights)):  # the outer loop, so that a network's table stays in the cache
        embeddings.build_table(_get_embedding_rows(weights[m], work), layout, work.tables[0])
        for b in range(len(blocks)):
            embeddings.split_positions(blocks[b], layout, work.positions)
            _run_forward(weights[m], blocks[b], 0, work)
            for k in range(outputs.shape[1]):
                store(outputs, (m, k, b * BLOCK_SIZE), load(work.units, (0, first_output + k)))
