// The portable engine's view of attention's tensors.
#pragma once

#include "sdpa/work.cuh"
#include "tiles/portable.cuh"

namespace kiln {

// One head's rows and columns, from (row, column) to the end of the sequence.
template <class T>
KILN_DEVICE StridedRows<T> rows_from(const sdpa_params &params, const Work &work, int tensor, int head, int row,
                                     int column = 0) {
    const sdpa_view &view = params.tensors[tensor];
    const int rows = work.sequence.length[tensor >= SDPA_K ? SDPA_KEYS : SDPA_QUERIES];
    const int width = tensor == SDPA_Q || tensor == SDPA_K ? params.d_qk : params.d_v;
    return {row_of<const T>(params, work.sequence, tensor, row, head) + column * view.dim, view.token, view.dim,
            rows - row, width - column};
}

} // namespace kiln
