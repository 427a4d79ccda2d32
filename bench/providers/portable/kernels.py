# mypy: disable-error-code="untyped-decorator"
"""The Triton kernels. A program takes GROUPS groups, which may come from several rows.

An element is known by its index in the dense output. THREADS threads share a group, and each
takes VECTOR neighbouring elements at a time.

Strides are constants, so that loads are as wide as their alignment allows. Other scalars are
annotated `tl.tensor`, because `int` would fix them at 32 bits.
"""

import triton
import triton.language as tl


@triton.jit
def _locate(
    total: tl.tensor,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    GROUPS: tl.constexpr,
    WIDE: tl.constexpr,
) -> tl.tuple:
    """The number, row and bounds of each of this program's groups. A spare one is empty."""
    program = tl.program_id(0)
    if WIDE:
        program = program.to(tl.int64)
    number = program * GROUPS + tl.arange(0, GROUPS)[:, None]
    per_row: tl.constexpr = (WIDTH + SIZE - 1) // SIZE
    row = number // per_row
    begin = number * SIZE - row * (per_row * SIZE - WIDTH)
    end = begin + SIZE
    if WIDTH % SIZE:
        end = tl.minimum(end, (row + 1) * WIDTH)
    if GROUPS > 1:
        end = tl.where(number < total, end, 0)
    return number, row, begin, end


@triton.jit
def _cover(
    begin: tl.tensor,
    end: tl.tensor,
    SIZE: tl.constexpr,
    THREADS: tl.constexpr,
    VECTOR: tl.constexpr,
    PEEL: tl.constexpr,
) -> tl.tuple:
    """Blocks of indices, with their masks, that hold each element from `begin` to `end` once.

    Several short blocks waste fewer lanes than the next power of two would. With PEEL they hold
    only whole aligned vectors, and the few elements at either end get blocks of their own.
    """
    first, last = begin, end
    if PEEL:
        first, last = (begin + VECTOR - 1) // VECTOR * VECTOR, end // VECTOR * VECTOR
    blocks: tl.tuple = ()
    for start in tl.static_range(0, SIZE - SIZE % VECTOR if PEEL else SIZE, THREADS * VECTOR):
        lane = start + tl.arange(0, THREADS * VECTOR)[None, :]
        blocks += ((first + lane, lane < last - first),)
    if PEEL:
        for start in tl.static_range(0, VECTOR, THREADS):
            lane = start + tl.arange(0, THREADS)[None, :]
            head, tail = begin + lane, end - max(THREADS, VECTOR) + lane
            blocks += ((head, head < tl.minimum(first, end)),)
            blocks += ((tail, tail >= tl.maximum(first, last)),)
    return blocks


@triton.jit
def _load(
    matrix: tl.tensor, strides: tl.constexpr, blocks: tl.tuple, row: tl.tensor, WIDTH: tl.constexpr
) -> tl.tuple:
    values: tl.tuple = ()
    for i in tl.static_range(len(blocks)):
        index, mask = blocks[i]
        if strides[1] == 1:  # In this form the compiler sees which vectors are aligned.
            offset = row * (strides[0] - WIDTH) + index
        else:
            offset = row * strides[0] + (index - row * WIDTH) * strides[1]
        values += (tl.load(matrix + offset, mask, 0.0),)
    return values


@triton.jit
def _store(matrix: tl.tensor, block: tl.tuple, values: tl.tensor) -> None:
    index, mask = block
    tl.store(matrix + index, values.to(matrix.dtype.element_ty), mask)


@triton.jit
def _by_thread(values: tl.tensor, THREADS: tl.constexpr) -> tl.tensor:
    """Each thread reduces the last axis alone, so that all blocks need one exchange together."""
    return values.reshape(values.shape[0], THREADS, values.shape[1] // THREADS)


@triton.jit
def group_quant(
    x: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    total: tl.tensor,
    x_strides: tl.constexpr,
    LARGEST: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    GROUPS: tl.constexpr,
    THREADS: tl.constexpr,
    VECTOR: tl.constexpr,
    PEEL: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    number, row, begin, end = _locate(total, WIDTH, SIZE, GROUPS, WIDE)
    blocks = _cover(begin, end, SIZE, THREADS, VECTOR, PEEL)
    values = _load(x, x_strides, blocks, row, WIDTH)
    peaks = tl.zeros([GROUPS, THREADS], tl.int32)
    for i in tl.static_range(len(blocks)):
        # Magnitudes order as their bits do, and NaN comes last; a float max would drop it.
        bits = values[i].to(tl.float32).to(tl.int32, bitcast=True) & 0x7FFFFFFF
        peaks = tl.maximum(peaks, tl.max(_by_thread(bits, THREADS), 2))
    peak = tl.max(peaks, 1, keep_dims=True).to(tl.float32, bitcast=True)
    scale = tl.where(peak < 1e-10, 1e-10, peak) * (1.0 / LARGEST)
    # A group's first thread stores its scale, which then need not pass through shared memory.
    thread = tl.arange(0, THREADS)[None, :]
    tl.store(scales + number + thread, scale, (begin < end) & (thread == 0))
    for i in tl.static_range(len(blocks)):
        _store(codes, blocks[i], values[i].to(tl.float32) * (1.0 / scale))


@triton.jit
def gated_rms_norm(
    x: tl.tensor,
    gate: tl.tensor,
    weight: tl.tensor,
    squares: tl.tensor,
    output: tl.tensor,
    total: tl.tensor,
    per_span: tl.tensor,
    eps: tl.tensor,
    x_strides: tl.constexpr,
    gate_strides: tl.constexpr,
    weight_strides: tl.constexpr,
    STAGE: tl.constexpr,
    HELD: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    GROUPS: tl.constexpr,
    THREADS: tl.constexpr,
    VECTOR: tl.constexpr,
    PEEL: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """STAGE 0 does everything in one pass. Stage 1 writes sums of squares; stage 2 reads them.

    HELD elements of a group are in registers at a time. In stage 0 that must be all of it.
    """
    number, row, begin, end = _locate(total, WIDTH, SIZE, GROUPS, WIDE)
    sums = tl.zeros([GROUPS, THREADS], tl.float32)
    for start in range(0, SIZE, HELD):
        stop = end if HELD == SIZE else tl.minimum(end, begin + start + HELD)
        blocks = _cover(begin + start, stop, HELD, THREADS, VECTOR, PEEL)
        gates = _load(gate, gate_strides, blocks, row, WIDTH)
        values = _load(x, x_strides, blocks, row, WIDTH)
        if STAGE != 1:
            gains = _load(weight, weight_strides, blocks, row, WIDTH)
        gated: tl.tuple = ()
        for i in tl.static_range(len(blocks)):
            opening = gates[i].to(tl.float32)
            h = values[i].to(tl.float32) * (opening * tl.sigmoid(opening))
            sums += tl.sum(_by_thread(h * h, THREADS), 2)
            gated += (h,)
        if STAGE != 1:
            if STAGE == 0:
                energy = tl.sum(sums, 1, keep_dims=True)
            else:
                energy = tl.load(squares + number, begin < end, 1.0)
            scale = tl.rsqrt(energy * per_span + eps)
            for i in tl.static_range(len(blocks)):
                _store(output, blocks[i], gated[i] * scale * gains[i].to(tl.float32))
    if STAGE == 1:
        tl.store(squares + number, tl.sum(sums, 1, keep_dims=True), begin < end)
