from glat_fast import _C

dag_beam_search = _C.dag_beam_search
