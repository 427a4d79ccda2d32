# mypy: disable-error-code="untyped-decorator"
"""The Triton kernels. A program takes GROUPS groups, which may come from several rows.

Strides are constants, so that loads are as wide as their alignment allows. Other scalars are
annotated `tl.tensor`, because `int` would fix them at 32 bits.
"""

import triton
import triton.language as tl


@triton.jit
def _locate(
    total: tl.tensor, per_row: tl.constexpr, GROUPS: tl.constexpr, WIDE: tl.constexpr
) -> tl.tuple:
    """This program's groups: their numbers, whether they exist, their rows and places in a row."""
    program = tl.program_id(0)
    if WIDE:
        program = program.to(tl.int64)
    number = program * GROUPS + tl.arange(0, GROUPS)
    return number, number < total, (number // per_row)[:, None], (number % per_row)[:, None]


@triton.jit
def group_quant(
    x: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    total: tl.tensor,
    row_stride: tl.constexpr,
    column_stride: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    LARGEST: tl.constexpr,
    GROUPS: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    number, exists, row, place = _locate(total, (WIDTH + SIZE - 1) // SIZE, GROUPS, WIDE)
    column = place * SIZE + tl.arange(0, SIZE)[None, :]
    mask = exists[:, None]
    if WIDTH % SIZE:
        mask = mask & (column < WIDTH)
    values = tl.load(x + row * row_stride + column * column_stride, mask, 0.0).to(tl.float32)
    # Magnitudes order as their bits do, and NaN comes last; a float max would drop it.
    peak = tl.max(values.to(tl.int32, bitcast=True) & 0x7FFFFFFF, 1).to(tl.float32, bitcast=True)
    scale = tl.where(peak < 1e-10, 1e-10, peak) * (1.0 / LARGEST)
    tl.store(scales + number, scale, exists)
    quotients = values * (1.0 / scale)[:, None]
    tl.store(codes + row * WIDTH + column, quotients.to(codes.dtype.element_ty), mask)


@triton.jit
def _gated(x: tl.tensor, gate: tl.tensor, mask: tl.tensor) -> tl.tensor:
    opening = tl.load(gate, mask, 0.0).to(tl.float32)
    return tl.load(x, mask, 0.0).to(tl.float32) * (opening * tl.sigmoid(opening))


@triton.jit
def gated_rms_norm(
    x: tl.tensor,
    gate: tl.tensor,
    weight: tl.tensor,
    squares: tl.tensor,
    output: tl.tensor,
    total: tl.tensor,
    x_rows: tl.constexpr,
    x_columns: tl.constexpr,
    gate_rows: tl.constexpr,
    gate_columns: tl.constexpr,
    weight_columns: tl.constexpr,
    per_span: tl.tensor,
    eps: tl.tensor,
    PER_ROW: tl.constexpr,
    SIZE: tl.constexpr,
    LANES: tl.constexpr,
    GROUPS: tl.constexpr,
    WIDE: tl.constexpr,
    STAGE: tl.constexpr,
) -> None:
    """STAGE 0 does everything in one pass. Stage 1 writes sums of squares; stage 2 reads them."""
    number, exists, row, place = _locate(total, PER_ROW, GROUPS, WIDE)
    energy = tl.zeros([GROUPS], tl.float32)
    if STAGE == 2:
        energy = tl.load(squares + number, exists, 1.0)
    for start in range(0, SIZE, LANES):
        lane = start + tl.arange(0, LANES)[None, :]
        column = place * SIZE + lane
        mask = exists[:, None]
        if SIZE % LANES:
            mask = mask & (lane < SIZE)
        h = _gated(
            x + row * x_rows + column * x_columns,
            gate + row * gate_rows + column * gate_columns,
            mask,
        )
        if STAGE != 1:
            gain = tl.load(weight + column * weight_columns, mask)
        if STAGE != 2:
            energy += tl.sum(h * h, 1)
        if STAGE != 1:
            result = h * tl.rsqrt(energy * per_span + eps)[:, None] * gain.to(tl.float32)
            tl.store(
                output + row * (PER_ROW * SIZE) + column, result.to(output.dtype.element_ty), mask
            )
    if STAGE == 1:
        tl.store(squares + number, energy, exists)
