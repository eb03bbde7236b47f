from glat_fast import _C

best_chain = _C.crf_decode
