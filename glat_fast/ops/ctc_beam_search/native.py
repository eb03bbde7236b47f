from glat_fast import _C

ctc_beam_search = _C.ctc_beam_search
