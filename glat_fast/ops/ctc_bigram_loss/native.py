from glat_fast import _C

bigram_match = _C.bigram_match
