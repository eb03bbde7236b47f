from glat_fast import _C

chain_sums, chain_backward = _C.crf_loss, _C.crf_backward
